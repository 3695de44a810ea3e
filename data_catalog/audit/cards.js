// One image as a card. Users' text only ever becomes text nodes.
"use strict";

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const tone = (decision) => (decision.reason.kept ? "novel" : decision.knownClass ? "known" : "other");

function explain(decision) {
  const verdict = decision.reason.kept ? "Kept" : "Dropped";
  const named = decision.knownClass ? ` as ${decision.knownClass}` : "";
  const pending = decision.pending ? " A correction is waiting for the next prepare." : "";
  return `${verdict}${named}. ${decision.reason.about}${pending}`;
}

function captionLine(caption, view) {
  // Offsets count code points, as Python does; JavaScript's own indices do not.
  const letters = Array.from(captions.text[caption]);
  const line = element("li", { title: `Source: ${captions.source.names[captions.source.index[caption]]}` });
  let done = 0;
  for (let at = mentions.starts[caption]; at < mentions.starts[caption + 1]; at++) {
    const noun = mentions.noun[at];
    const decision = view.decisions[noun];
    const chosen = nouns[noun] === view.filters.noun || (!view.filters.noun && decision.reason.name === view.filters.reason);
    const mark = element(
      "button",
      { className: `noun ${tone(decision)}${chosen ? " chosen" : ""}`, title: explain(decision) },
      letters.slice(mentions.from[at], mentions.to[at]).join(""),
    );
    mark.onclick = () => view.openNoun(noun);
    line.append(letters.slice(done, mentions.from[at]).join(""), mark);
    done = mentions.to[at];
  }
  line.append(letters.slice(done).join(""));
  if (flagOf(caption)) line.append(element("mark", {}, flagOf(caption)));
  return line;
}

function photoWithBoxes(image, task) {
  const [width, height] = [images.width[image], images.height[image]];
  const frame = element("span", { className: "frame" });
  frame.style.setProperty("--ratio", width / height);
  const photo = element("img", { loading: "lazy", src: `photos/${image}.jpg`, alt: "Photo not found" });
  frame.append(photo);
  const draw = (source, at, className, text) => {
    const [x1, y1, x2, y2] = source.corners.slice(4 * at, 4 * at + 4);
    const box = element("span", { className }, element("span", {}, text));
    const edges = [y1 / height, 1 - x2 / width, 1 - y2 / height, x1 / width];
    box.style.inset = edges.map((edge) => `${100 * edge}%`).join(" ");
    frame.append(box);
  };
  for (let at = boxes.starts[image]; at < boxes.starts[image + 1]; at++) {
    const entry = data.classes[boxes.label[at]];
    if (entry.task <= task) draw(boxes, at, "box", entry.label);
  }
  const { grounded } = data;
  for (let at = grounded.starts[image]; at < grounded.starts[image + 1]; at++) {
    if (grounded.task[at] === task) draw(grounded, at, "grounded", `${nouns[grounded.noun[at]]} ${grounded.percent[at]}%`);
  }
  return frame;
}

function card(image, view) {
  const made = element("article");
  if (images.hasPhoto[image]) {
    const stage = element("button", { className: "stage", title: "Enlarge" }, photoWithBoxes(image, view.filters.task));
    stage.onclick = () => view.openPhoto(image);
    made.append(stage);
  }
  const lines = element("ul");
  for (let at = captions.starts[image]; at < captions.starts[image + 1]; at++) lines.append(captionLine(at, view));
  if (!lines.children.length) lines.append(element("li", {}, element("em", {}, "No caption")));
  made.append(element("h3", {}, images.image_id[image], element("span", {}, images.subset[image])), lines);
  return made;
}
