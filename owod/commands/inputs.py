"""Commands that fetch or write inputs, and turn them into a catalog."""

import shlex
from pathlib import Path
from typing import Literal

from cyclopts import App

from owod import api
from owod.commands.app import Assignments, app, given_settings
from schemas.formats import DatasetFormat

data = App(name="data", help="Fetch the benchmarks' datasets.")
app.command(data)


@data.command
def get(
    *names: Literal["voc2007", "voc2012", "coco2017", "lists"],
    out: Path = Path("data"),
    mirror: str | None = None,
) -> None:
    """Download datasets from their publishers and unpack them. Run it again to resume.

    Args:
        names: What to fetch. lists are the benchmarks' official image lists.
        out: The folder that gets one folder for each. Default: data.
        mirror: The address of a server that holds the same files, all in one folder.
    """
    from data_catalog.downloads import fetch, sources

    wanted = [source for name in names or ("",) for source in sources(name)]
    print(*fetch(wanted, out, mirror), sep="\n")


@app.command
def init(
    dataset: Path, /, *more: Path, out: Path = Path(), format: DatasetFormat | None = None
) -> None:
    """Look at a dataset, and write a commented config and a task split to start from.

    Args:
        dataset: A dataset's directory or annotation file, a directory of images, or a caption file.
        more: Other datasets to use with it.
        out: The folder for owod.toml and split.toml. Default: this one.
        format: Read only this format's annotation files. Default: detect it.
    """
    from data_catalog.starter import write_starter
    from schemas.locations import locate

    config, split = write_starter([locate(path) for path in (dataset, *more)], out, format)
    print(f"Wrote {config} and {split}. Read them over, then run:")
    for command in ("prepare", "train", "evaluate"):
        print(f"  owod {command} --config {shlex.quote(str(config))}")


@app.command
def prepare(
    *datasets: Path,
    catalog: Path | None = None,
    split: str | None = None,
    format: DatasetFormat | None = None,
    captions: str | None = None,
    captioner: str | None = None,
    nouns: Literal["novel", "literal"] | None = None,
    overrides: Path | None = None,
    attributes: Path | None = None,
    image_lists: Path | None = None,
    features: bool | None = None,
    ground: bool | None = None,
    reuse_fit: str | None = None,
    regions: Literal["lite", "owlvit"] | None = None,
    name: str | None = None,
    dry_run: bool | None = None,
    tagger: str | None = None,
    text_model: str | None = None,
    device: str | None = None,
    precision: Literal["auto", "fp32", "bf16"] | None = None,
    runner: Literal["local", "ray"] | None = None,
    ray_address: str | None = None,
    config: Path | None = None,
    assignments: Assignments = None,
) -> None:
    """Turn datasets into a catalog, computing only what it lacks.

    Args:
        datasets: Dataset directories, annotation files, image directories or caption files.
        catalog: The catalog to create or update: a folder, or s3://BUCKET/FOLDER.
        split: m-owodb, s-owodb, voc-10-10, voc-15-5, voc-19-1, rwd-aquatic and the other RWD
            sets, or a TOML file.
        format: Read only this format's annotation files. Default: detect it.
        captions: auto (the default) uses the dataset's, and BLIP for training photos with none.
            blip, clip-tags, none or a caption file replace the dataset's.
        captioner: A BLIP model: hub name or directory. Default: the catalog's, else
            Salesforce/blip-image-captioning-large.
        nouns: literal is the paper's recipe: tagged nouns less the class names.
        overrides: Corrections to noun decisions. Default: overrides.toml in the catalog.
        attributes: A JSON file of attributes by category.
        image_lists: A folder of image lists and exemplars, to replace the dataset's subsets.
        features: Cache the frozen backbone's features, which the lite preset trains on.
        ground: Find where the novel nouns are, for the grounded method. Implies --features.
        reuse_fit: Ground new images with the prototypes of this snapshot, such as latest.
        regions: Cache region boxes and embeddings, for PASS, FOMO and the baselines.
        name: A name for the snapshot.
        dry_run: Only say what would be computed.
        tagger: A spaCy pipeline: an installed package or a folder.
        text_model: An open_clip ARCHITECTURE:TAG, or a folder.
        device: auto, cpu, cuda or cuda:N.
        precision: Of the image features.
        runner: ray runs the stages on a Ray cluster. Default: local.
        ray_address: The cluster, as for ray.init. Default: start one on this machine.
        config: A TOML file of settings.
        assignments: Any setting, as KEY=VALUE, such as captioning.per_image=5.
    """
    given = given_settings(locals())
    if reused := given.pop("reuse_fit"):
        given["grounding"] = {**given.get("grounding", {}), "reuse": reused}
    print(api.prepare(*given.pop("datasets"), **given).describe(), end="")


@app.command
def serve(*, config: Path, cron: str | None = None, name: str = "owod") -> None:
    """Offer prepare as a deployment on your Prefect server, and run it when it is due.

    Args:
        config: A TOML file with the catalog and a [prepare] table. Each run reads it afresh.
        cron: A schedule in UTC, such as "0 3 * * *". Default: only when asked.
        name: The deployment's name. Default: owod.
    """
    from pipelines.orchestrator import require_server
    from schemas.locations import locate
    from schemas.prepare_settings import PrepareSettings

    PrepareSettings.load("prepare", config, {})
    require_server()
    from pipelines.deployment import serve

    serve(str(locate(config).resolve()), name, cron)


@app.command
def attributes(
    *classes: str,
    out: Path,
    split: str | None = None,
    task: int = 1,
    model: str = "HuggingFaceTB/SmolLM2-1.7B-Instruct",
    device: str = "auto",
) -> None:
    """Write an attribute file for your known classes, with a language model.

    Args:
        classes: The known classes' names.
        out: The JSON file to write.
        split: Instead of classes: a split's name or TOML file.
        task: With --split: the task whose known classes are described. Default: 1.
        model: Any transformers instruction model: hub name or folder. Default:
            HuggingFaceTB/SmolLM2-1.7B-Instruct.
        device: auto, cpu, cuda or cuda:N.
    """
    from pipelines.attribute_writer import write_attributes

    count = write_attributes(classes, split, task, out, model, device)
    print(f"{count:,} attributes are in {out}. Read them over, then give it to `owod prepare`.")
