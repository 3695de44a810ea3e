"""Commands that read a catalog."""

import json
import sys
from pathlib import Path
from threading import Thread
from typing import Literal

from owod import api
from owod.commands.app import JsonFlag, app


@app.command
def sql(
    query: str,
    /,
    *,
    catalog: Path,
    snapshot: str | None = None,
    format: Literal["table", "csv", "json"] = "table",
    out: Path | None = None,
) -> None:
    """Query a catalog's views with DuckDB's SQL.

    Args:
        query: Such as "SELECT * FROM novel_nouns WHERE task = 1 LIMIT 5".
        catalog: The catalog.
        snapshot: A snapshot's name or id. Default: the latest.
        format: How to print the rows. Default: table.
        out: Write them to a .csv, .json, .jsonl or .parquet file instead.
    """
    from data_catalog import export
    from data_catalog.outputs import OutputFile

    opened = api.open_catalog(catalog, snapshot)
    if out:
        export.get_export_format(out)
        output = OutputFile(out, "sql")
        export.export_rows(opened.sql(query), output)
    else:
        export.write_rows(opened.sql(query), sys.stdout, format)


@app.command
def audit(
    *,
    catalog: Path,
    snapshot: str | None = None,
    where: str | None = None,
    port: int = 0,
    no_browser: bool = False,
    out: Path | None = None,
) -> None:
    """Browse each image's nouns, see why they were kept or dropped, and correct them.

    Args:
        catalog: The catalog.
        snapshot: A snapshot's name or id. Default: the latest.
        where: An SQL condition on the images view, such as "subset = 'train'".
        port: The port on 127.0.0.1. Default: any free one.
        no_browser: Only print the address.
        out: Write a read-only copy to this folder instead of serving the page.
    """
    from data_catalog.audit.page import AuditPage, check_audit_directory

    if out:
        check_audit_directory(out)
    page = AuditPage(api.open_catalog(catalog, snapshot), where)
    if out:
        print(page.write_copy(out))
        return
    import webbrowser

    from data_catalog.audit.server import serve

    def announce(address: str) -> None:
        print(address, flush=True)
        print("Press Ctrl+C to stop.", file=sys.stderr)
        if not no_browser:
            Thread(target=webbrowser.open, args=[address], daemon=True).start()

    serve(page, port, announce)


@app.command
def diff(
    before: str = "previous", after: str = "latest", /, *, catalog: Path, as_json: JsonFlag = False
) -> None:
    """Show what was gained and lost between two snapshots.

    Args:
        before: A snapshot's name or id. Default: the one before the latest.
        after: Another. Default: the latest.
        catalog: The catalog.
        as_json: Print one JSON object.
    """
    from owod import printing

    difference = api.diff(catalog, before, after)
    if as_json:
        print(json.dumps(difference.to_dict(), indent=2))
    else:
        printing.show_diff(difference)


@app.command
def status(*, catalog: Path, snapshot: str | None = None) -> None:
    """Show what a catalog holds, and its snapshots.

    Args:
        catalog: The catalog.
        snapshot: A snapshot's name or id. Default: the latest.
    """
    from data_catalog.summary import describe_contents
    from owod import printing

    opened = api.open_catalog(catalog, snapshot)
    print(describe_contents(opened), end="")
    printing.show_history(opened)


@app.command
def verify(*, catalog: Path) -> None:
    """Check every shard against its digest. The next prepare rebuilds what is damaged.

    Args:
        catalog: The catalog.
    """
    from owod import printing

    verified = api.verify(catalog)
    printing.show_faults(verified)
    if verified.faults:
        sys.exit("Error: the catalog is damaged. Run `owod prepare` again to rebuild it.")


@app.command
def gc(*, catalog: Path, yes: bool = False) -> None:
    """Show what no named snapshot, running job or unfinished run needs, and offer to delete it.

    Args:
        catalog: The catalog.
        yes: Delete without asking.
    """
    from data_catalog.garbage import delete_garbage, find_garbage
    from owod import printing

    store = api.open_catalog(catalog).store
    garbage = find_garbage(store)
    printing.show_garbage(garbage)
    if not (garbage.snapshots or garbage.files):
        print("There is nothing to delete.")
    elif yes or (sys.stdin.isatty() and input("Delete these? [y/N] ").lower() in ("y", "yes")):
        gone = delete_garbage(store, garbage)
        print(f"Deleted {len(gone.snapshots):,} snapshots and {len(gone.files):,} files.")
    else:
        print("Nothing was deleted. Add --yes to delete these.")


@app.command
def unknowns(
    *,
    catalog: Path,
    task: int = 1,
    top: int = 30,
    least_score: float = 0.2,
    out: Path | None = None,
    snapshot: str | None = None,
) -> None:
    """Rank the commonest grounded nouns: the classes to label next.

    Args:
        catalog: A catalog prepared with --ground.
        task: Default: 1.
        top: How many nouns. Default: 30.
        least_score: Leave out boxes that are less sure. Default: 0.2.
        out: A new folder, for a page of crops and the boxes as COCO pre-annotations.
        snapshot: A snapshot's name or id. Default: the latest.
    """
    from data_catalog.export import write_rows
    from data_catalog.outputs import require_empty_directory
    from data_catalog.unknowns import Unknowns

    if out:
        require_empty_directory(out)
    found = Unknowns(api.open_catalog(catalog, snapshot), task, top, least_score)
    written = found.write(out) if out else []
    write_rows(found.ranking, sys.stdout, "table")
    for path in written:
        print(path)
