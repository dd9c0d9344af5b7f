"use strict";

// Longer edges would bury the source, so they are drawn only for the selected token.
const OVERVIEW_LINES = 40;
const PHRASES = {
  data_flow: ["defined on", "used on"],
  computed_from: ["computed from", "goes into"],
  control: ["governed by", "governs"],
};

const byId = (id) => document.getElementById(id);
const lineOf = (token) => Number(token.dataset.line);
const source = byId("source");
const toggles = [...document.querySelectorAll("header input")];
const edges = Object.entries(JSON.parse(byId("edges").textContent)).flatMap(([kind, pairs]) =>
  pairs.map(([from, to]) => ({ kind, from: byId(`n${from}`), to: byId(`n${to}`) })),
);
let selected = null;
let kept = null;

/** Path data for an arrow between two boxes: its curve, and its head. */
function arrow(from, to) {
  const middle = (box) => box.left + box.width / 2;
  const down = to.top > from.bottom - 2;
  const up = to.bottom < from.top + 2;
  const [x1, x2] = from === to ? [from.right, from.left] : [middle(from), middle(to)];
  const y1 = down ? from.bottom : from.top;
  const y2 = up ? to.bottom : to.top;
  const reach = down || up ? Math.min(Math.abs(y2 - y1) / 2 + 4, 60) : 13;
  const [leave, arrive] = [down ? 1 : -1, up ? 1 : -1];
  return [
    `M${x1} ${y1}C${x1} ${y1 + leave * reach} ${x2} ${y2 + arrive * reach} ${x2} ${y2}`,
    `M${x2} ${y2 - arrive * 2}l-3.5 ${arrive * 7}h7z`,
  ];
}

function draw(layer, shown) {
  const origin = byId("sheet").getBoundingClientRect();
  const boxes = new Map();
  const boxOf = (token) => {
    if (!boxes.has(token)) {
      const { x, y, width, height } = token.getBoundingClientRect();
      boxes.set(token, new DOMRect(x - origin.x, y - origin.y, width, height));
    }
    return boxes.get(token);
  };
  // One path a kind, not one an edge, keeps a file of thousands of lines responsive.
  const paths = Object.keys(PHRASES).flatMap((kind) => {
    const arrows = shown.filter((edge) => edge.kind === kind).map((edge) => arrow(boxOf(edge.from), boxOf(edge.to)));
    return ["curves", "heads"].map((part, index) => {
      const path = document.createElementNS(layer.namespaceURI, "path");
      path.setAttribute("class", `${kind} ${part}`);
      path.setAttribute("d", arrows.map((parts) => parts[index]).join(""));
      return path;
    });
  });
  layer.replaceChildren(...paths);
}

function drawOverview() {
  const kinds = toggles.filter((toggle) => toggle.checked).map((toggle) => toggle.value);
  const short = (edge) => Math.abs(lineOf(edge.from) - lineOf(edge.to)) <= OVERVIEW_LINES;
  draw(byId("overview"), edges.filter((edge) => kinds.includes(edge.kind) && short(edge)));
}

/** Words such as "used on line 3, line 7", with a link to each place. */
function describe(phrase, tokens, withNames) {
  const words = document.createElement("span");
  const label = (token) => (withNames ? `${token.textContent} (line ${lineOf(token)})` : `line ${lineOf(token)}`);
  const places = new Map(tokens.sort((a, b) => lineOf(a) - lineOf(b)).map((token) => [label(token), token]));
  words.append(phrase);
  for (const [index, [text, token]] of [...places].entries()) {
    const link = Object.assign(document.createElement("a"), { textContent: text, href: `#${token.id}` });
    words.append(index ? ", " : " ", link);
  }
  return words;
}

function select(token) {
  if (token === selected) return;
  selected = token;
  const marks = ["selected", "namesake", "definition", "use"];
  for (const marked of source.querySelectorAll(marks.map((mark) => `.${mark}`).join())) {
    marked.classList.remove(...marks);
  }
  // `x += 1` is always computed from itself, and saying so would only hide the edge that a loop adds.
  const evident = (edge) => edge.kind === "computed_from" && edge.from === edge.to;
  const touching = edges.filter((edge) => (edge.from === token || edge.to === token) && !evident(edge));
  document.body.classList.toggle("selecting", token !== null);
  draw(byId("selection"), touching);
  byId("details").replaceChildren();
  if (token === null) return;

  const { variable, type, defines } = token.dataset;
  token.classList.add("selected");
  if (variable !== undefined) {
    token.classList.add(defines === undefined ? "use" : "definition");
    for (const other of source.querySelectorAll(`[data-variable="${variable}"]`)) other.classList.add("namesake");
  }
  const name = document.createElement("b");
  name.textContent = token.textContent + (type ? `: ${type}` : "");
  const heading = document.createElement("span");
  heading.append(name, ` on line ${lineOf(token)}`);
  const sentences = [heading];
  for (const [kind, [incoming, outgoing]] of Object.entries(PHRASES)) {
    const ofKind = touching.filter((edge) => edge.kind === kind);
    const before = ofKind.filter((edge) => edge.to === token).map((edge) => edge.from);
    const after = ofKind.filter((edge) => edge.from === token).map((edge) => edge.to);
    if (before.length) sentences.push(describe(incoming, before, kind !== "data_flow"));
    if (after.length) sentences.push(describe(outgoing, after, kind === "computed_from"));
    if (kind === "data_flow") {
      for (const definition of before) definition.classList.add("definition");
      for (const use of after) use.classList.add("use");
    }
  }
  byId("details").append(...sentences.flatMap((sentence) => [sentence, " "]));
}

function keep(token) {
  kept = token;
  select(token);
}

const tokenAt = (event) => event.target.closest("span[id]");
byId("sheet").addEventListener("mouseover", (event) => select(tokenAt(event) ?? kept));
byId("sheet").addEventListener("mouseleave", () => select(kept));
source.addEventListener("focusin", (event) => keep(tokenAt(event)));
document.querySelector("main").addEventListener("click", (event) => keep(tokenAt(event)));
document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") keep(null);
});
for (const toggle of toggles) toggle.addEventListener("change", drawOverview);
new ResizeObserver(drawOverview).observe(byId("sheet"));
