// The controls. Filters live in the address, so that a view can be linked to.
"use strict";

const CARDS_AT_ONCE = 36;
const NOUNS_LISTED = 150;
const SWITCHES = ["bare", "flagged"];
const byId = (id) => document.getElementById(id);
const number = (value) => value.toLocaleString("en");
const view = { filters: null, decisions: null, result: null, openNoun, openPhoto };

function readFilters() {
  const given = new URLSearchParams(location.hash.slice(1));
  const filters = Object.fromEntries(["text", "noun", "reason", "subset", ...SWITCHES].map((key) => [key, given.get(key) ?? ""]));
  const task = Number(given.get("task"));
  return { ...filters, task: data.decisions[task - 1] ? task : 1 };
}

function change(changes) {
  const entries = Object.entries({ ...view.filters, ...changes }).filter(([, value]) => value);
  const address = `#${new URLSearchParams(entries)}`;
  // Typing would fill the history with one entry per letter.
  history["text" in changes ? "replaceState" : "pushState"](null, "", address);
  render();
  scrollTo(0, 0);
}

function render(cards = CARDS_AT_ONCE) {
  const filters = (view.filters = readFilters());
  view.decisions = decisionsFor(filters.task);
  const { found, reasonCounts } = (view.result = search(filters, view.decisions));

  byId("search").value = filters.text;
  byId("subset").value = filters.subset;
  for (const key of SWITCHES) {
    byId(key).checked = !!filters[key];
    byId(`${key}-count`).textContent = number(view.result[key]);
  }
  byId("count").textContent = `${number(found.length)} of ${number(haystacks.length)} images`;
  [...byId("tasks").children].forEach((button, index) => (button.ariaPressed = index + 1 === filters.task));
  byId("chips").replaceChildren(
    ...["noun", "reason"]
      .filter((key) => filters[key])
      .map((key) => element("button", { onclick: () => change({ [key]: "" }) }, `${key}: ${filters[key]} ×`)),
  );
  const reasons = data.reasons.map((reason, index) => {
    const knownClass = view.decisions.find((decision) => decision.reason === reason)?.knownClass;
    return { name: reason.name, count: reasonCounts[index], tone: tone({ reason, knownClass }), about: reason.about };
  });
  renderList("reason", reasons.filter((row) => row.count));
  renderNouns();
  renderNotes();
  byId("grid").replaceChildren();
  showMore(cards);
}

function renderList(key, rows) {
  const most = Math.max(...rows.map((row) => row.count));
  const buttons = rows.map((row) => {
    const chosen = view.filters[key] === row.name;
    const button = element(
      "button",
      { className: `row ${row.tone}`, title: row.about, ariaPressed: chosen },
      element("span", {}, row.name),
      element("b", {}, number(row.count)),
    );
    button.style.setProperty("--share", `${(100 * row.count) / most}%`);
    button.onclick = () => change({ noun: "", [key]: chosen ? "" : row.name });
    return button;
  });
  byId(`${key}s`).replaceChildren(...buttons);
}

/** The novel nouns, unless a reason or a noun is being looked for. */
function renderNouns() {
  const typed = byId("noun-search").value.trim().toLowerCase();
  const wanted = ({ reason }) => (view.filters.reason ? reason.name === view.filters.reason : typed || reason.kept);
  const counts = view.result.nounCounts;
  const listed = [...nouns.keys()].filter((i) => counts[i] && nouns[i].includes(typed) && wanted(view.decisions[i]));
  const rows = listed.sort((a, b) => counts[b] - counts[a]).slice(0, NOUNS_LISTED);
  renderList("noun", rows.map((i) => ({ name: nouns[i], count: counts[i], tone: tone(view.decisions[i]), about: explain(view.decisions[i]) })));
}

function renderNotes() {
  const quality = data.quality.find((row) => row.task === view.filters.task);
  byId("quality").hidden = !quality;
  if (quality) {
    byId("quality").replaceChildren(
      element("b", {}, `${quality.percent.toFixed(0)}%`),
      ` of the hidden classes in an image are named by its novel nouns (${number(quality.named)} of ${number(quality.present)}).`,
    );
  }
  const grounding = data.grounding.find((row) => row.task === view.filters.task);
  byId("grounded-switch").hidden = !grounding;
  byId("grounding").hidden = grounding?.purity == null;
  if (!byId("grounding").hidden) {
    byId("grounding").replaceChildren(
      element("b", {}, `${grounding.purity.toFixed(0)}%`),
      ` of the ${number(grounding.boxes)} grounded boxes are on a hidden object (purity), and they cover ${grounding.coverage.toFixed(0)}% of those objects.`,
    );
  }
  const waiting = view.decisions.filter((decision) => decision.pending).length;
  byId("saved").hidden = !waiting;
  if (waiting) {
    byId("saved").replaceChildren(
      `${waiting} correction${waiting > 1 ? "s" : ""} saved in ${editing.file}. To apply, run `,
      element("code", {}, editing.command),
    );
  }
}

function showMore(cards = CARDS_AT_ONCE) {
  const shown = byId("grid").children.length;
  byId("grid").append(...view.result.found.slice(shown, shown + cards).map((image) => card(image, view)));
  byId("more").hidden = shown + cards >= view.result.found.length;
}

function openPhoto(image) {
  byId("photo-large").replaceChildren(card(image, { ...view, openPhoto() {} }));
  byId("photo-dialog").showModal();
}

function openNoun(index) {
  const [noun, decision] = [nouns[index], view.decisions[index]];
  Object.assign(byId("noun-name"), { textContent: noun, className: tone(decision) });
  byId("noun-reason").textContent = explain(decision);
  byId("noun-images").textContent = `Show its images (${number(view.result.nounCounts[index])})`;
  byId("noun-images").onclick = () => {
    closeDialogs();
    change({ noun, reason: "" });
  };
  byId("problem").textContent = "";
  byId("treat-as").value = decision.rule?.label ?? "";
  byId("treat-as").onchange = ({ target }) => correct(noun, target.value ? "treat_as" : "reset", target.value);
  for (const button of document.querySelectorAll("[data-action]")) {
    button.onclick = () => correct(noun, button.dataset.action);
    button.disabled = button.dataset.action === (decision.rule?.action ?? "reset");
  }
  byId("noun-dialog").showModal();
}

function closeDialogs() {
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
}

async function correct(noun, action, label) {
  try {
    const response = await fetch("overrides", {
      method: "POST",
      headers: { "Content-Type": "application/json", "X-Audit-Token": editing.token },
      body: JSON.stringify({ noun, action, label }),
    });
    const answer = await response.json();
    if (!response.ok) throw new Error(answer.detail);
    editing.rules = answer;
    closeDialogs();
    render(byId("grid").children.length);
  } catch (error) {
    byId("problem").textContent = `Not saved. ${error.message}`;
  }
}

data.decisions.forEach((_, index) =>
  byId("tasks").append(element("button", { onclick: () => change({ task: index + 1 }) }, `Task ${index + 1}`)),
);
byId("subset").append(new Option("all", ""), ...[...new Set(images.subset)].sort().map((name) => new Option(name, name)));
byId("treat-as").append(new Option("Treat as…", ""), ...data.classes.map(({ label, task }) => new Option(`${label} (task ${task})`, label)));
byId("correct").hidden = !editing;
byId("search").oninput = ({ target }) => change({ text: target.value });
byId("subset").onchange = ({ target }) => change({ subset: target.value });
for (const key of SWITCHES) byId(key).onchange = ({ target }) => change({ [key]: target.checked ? "1" : "" });
byId("show-boxes").onchange = ({ target }) => document.body.classList.toggle("no-boxes", !target.checked);
byId("show-grounded").onchange = ({ target }) => document.body.classList.toggle("no-grounded", !target.checked);
byId("noun-search").oninput = renderNouns;
byId("more").onclick = () => showMore();
addEventListener("popstate", () => render());
addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target.matches("input")) return;
  event.preventDefault();
  byId("search").focus();
});
new IntersectionObserver(([entry]) => entry.isIntersecting && showMore(), { rootMargin: "400px" }).observe(byId("more"));
render();
