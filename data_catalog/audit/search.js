// The snapshot's data, each noun's decision, and the search over them. No drawing.
"use strict";

const data = JSON.parse(document.getElementById("data").textContent);
const editing = JSON.parse(document.getElementById("editing").textContent);
const { images, captions, mentions, boxes, nouns } = data;
const reasonNamed = new Map(data.reasons.map((reason) => [reason.name, reason]));
const classTask = new Map(data.classes.map((entry) => [entry.label, entry.task]));

// The mentions of an image's captions lie side by side.
const firstMention = (image) => mentions.starts[captions.starts[image]];

const flagOf = (caption) => captions.flag.names[captions.flag.index[caption]];
const hasFlag = images.image_id.map((_, image) =>
  captions.flag.index.slice(captions.starts[image], captions.starts[image + 1]).some((flag) => flag !== null),
);

const haystacks = images.image_id.map((id, image) =>
  [id, ...captions.text.slice(captions.starts[image], captions.starts[image + 1])]
    .join("\n")
    .toLowerCase(),
);

/** Per noun: the snapshot's decision, unless a correction has been saved since. */
function decisionsFor(task) {
  const stored = data.decisions[task - 1];
  const rules = new Map((editing?.rules ?? []).map((rule) => [rule.noun, rule]));
  return nouns.map((noun, index) => {
    const before = { reason: data.reasons[stored.reason[index]], knownClass: stored.knownClass[index] };
    const rule = rules.get(noun);
    if (!rule) return { ...before, pending: !!editing && before.reason.name.startsWith("override") };
    const known = rule.action === "treat_as" && classTask.get(rule.label) <= task;
    const name = known ? "override-class" : rule.action === "drop" ? "override-drop" : "override-keep";
    const knownClass = known ? rule.label : null;
    const pending = name !== before.reason.name || knownClass !== before.knownClass;
    return { reason: reasonNamed.get(name), knownClass, rule, pending };
  });
}

/** The images that pass every filter, and how many images hold each noun and reason. */
function search(filters, decisions) {
  const words = filters.text.toLowerCase().split(/\s+/).filter(Boolean);
  const reasonOf = decisions.map((decision) => data.reasons.indexOf(decision.reason));
  const wantedNoun = nouns.indexOf(filters.noun);
  const wantedReason = data.reasons.indexOf(reasonNamed.get(filters.reason));
  const nounCounts = new Int32Array(nouns.length);
  const reasonCounts = new Int32Array(data.reasons.length);
  const nounSeenIn = new Int32Array(nouns.length).fill(-1);
  const reasonSeenIn = new Int32Array(data.reasons.length).fill(-1);
  const found = [];
  let bare = 0;
  let flagged = 0;

  for (let image = 0; image < haystacks.length; image++) {
    if (filters.subset && images.subset[image] !== filters.subset) continue;
    if (!words.every((word) => haystacks[image].includes(word))) continue;
    const start = firstMention(image);
    const stop = firstMention(image + 1);
    let novel = false;
    for (let at = start; at < stop && !novel; at++) novel = decisions[mentions.noun[at]].reason.kept;
    if (!novel) bare++;
    if (hasFlag[image]) flagged++;
    if ((filters.bare && novel) || (filters.flagged && !hasFlag[image])) continue;
    // Counted before the noun and reason filters, so that the lists offer the alternatives.
    for (let at = start; at < stop; at++) {
      const noun = mentions.noun[at];
      if (nounSeenIn[noun] !== image) nounCounts[noun]++;
      if (reasonSeenIn[reasonOf[noun]] !== image) reasonCounts[reasonOf[noun]]++;
      nounSeenIn[noun] = reasonSeenIn[reasonOf[noun]] = image;
    }
    if (filters.noun && nounSeenIn[wantedNoun] !== image) continue;
    if (filters.reason && reasonSeenIn[wantedReason] !== image) continue;
    found.push(image);
  }
  return { found, nounCounts, reasonCounts, bare, flagged };
}
