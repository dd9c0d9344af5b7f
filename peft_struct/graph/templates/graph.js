"use strict";

const PHRASES = {
  data_flow: ["defined on", "used on"],
  computed_from: ["computed from", "goes into"],
  control: ["governed by", "governs"],
};

const byId = (id) => document.getElementById(id);
const lineOf = (token) => Number(token.dataset.line);
const sectionOf = (element) => element.closest("section");
const isShown = (token) => !sectionOf(token).hidden;
const sheet = byId("sheet");
const views = byId("views");
const main = document.querySelector("main");
const sections = [...sheet.querySelectorAll("section")];
const toggles = [...document.querySelectorAll("header input")];
const optionOf = new Map([...views.options].map((option) => [option.value, option]));
const edges = Object.entries(JSON.parse(byId("edges").textContent))
  .flatMap(([kind, pairs]) => pairs.map(([from, to]) => ({ kind, from: byId(`n${from}`), to: byId(`n${to}`) })))
  // `x += 1` is always computed from itself, and saying so would only hide the edge that a loop adds.
  .filter((edge) => edge.kind !== "computed_from" || edge.from !== edge.to);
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

/** Draws those of `chosen` whose kind is switched on and whose ends are both in view. */
function draw(layer, chosen) {
  const kinds = toggles.filter((toggle) => toggle.checked).map((toggle) => toggle.value);
  const shown = chosen.filter((edge) => kinds.includes(edge.kind) && isShown(edge.from) && isShown(edge.to));
  const origin = sheet.getBoundingClientRect();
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

const touches = (edge) => edge.from === selected || edge.to === selected;

/** The selected token's edges, and faintly the rest of its variable's data flow. */
function drawSelection() {
  const variable = selected?.dataset.variable;
  const ofVariable = (edge) => edge.kind === "data_flow" && edge.from.dataset.variable === variable;
  draw(byId("selection"), edges.filter(touches));
  draw(byId("namesakes"), edges.filter((edge) => ofVariable(edge) && !touches(edge)));
}

/** The entry in the list of functions that shows a section. */
const viewOf = (section) => ("function" in section.dataset ? section.id : "outside");

function placeOf(token) {
  const name = sectionOf(token).dataset.function;
  return `line ${lineOf(token)}` + (isShown(token) ? "" : name ? ` in ${name}` : " outside functions");
}

/** Words such as "used on line 3, line 7", with a link to each place. */
function describe(phrase, tokens, withNames) {
  const words = document.createElement("span");
  const label = (token) => (withNames ? `${token.textContent} (${placeOf(token)})` : placeOf(token));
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
  const marks = ["selected", "namesake", "definition", "use", "linked"];
  for (const marked of document.querySelectorAll(marks.map((mark) => `:is(main, nav) .${mark}`).join())) {
    marked.classList.remove(...marks);
  }
  document.body.classList.toggle("selecting", token !== null);
  drawSelection();
  byId("details").replaceChildren();
  if (token === null) return;

  const touching = edges.filter(touches);
  for (const end of touching.flatMap((edge) => [edge.from, edge.to])) {
    if (!isShown(end)) optionOf.get(viewOf(sectionOf(end))).classList.add("linked");
  }
  const { variable, type, defines } = token.dataset;
  token.classList.add("selected");
  if (variable !== undefined) {
    token.classList.add(defines === undefined ? "use" : "definition");
    for (const other of sheet.querySelectorAll(`[data-variable="${variable}"]`)) other.classList.add("namesake");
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

function show(view) {
  keep(null);
  views.value = view;
  sheet.classList.toggle("outside", view === "outside");
  for (const section of sections) section.hidden = view !== "all" && view !== viewOf(section);
  main.scrollTo(0, 0);
}

/** Goes to what the address names: a token, or an entry in the list. By default that is the first function. */
function followAddress() {
  const name = location.hash.slice(1);
  const token = /^n\d+$/.test(name) ? byId(name) : null;
  if (token === null) {
    show(optionOf.has(name) ? name : (views.querySelector("optgroup option")?.value ?? "all"));
    return;
  }
  if (!isShown(token)) show(viewOf(sectionOf(token)));
  token.scrollIntoView({ block: "center", inline: "nearest" });
  token.focus();
  keep(token);
}

const tokenAt = (event) => event.target.closest("span[id]");
// Not `mouseover`, which also fires when the keyboard scrolls other code under a resting pointer.
sheet.addEventListener("mousemove", (event) => select(tokenAt(event) ?? kept));
sheet.addEventListener("mouseleave", () => select(kept));
sheet.addEventListener("focusin", (event) => keep(tokenAt(event)));
main.addEventListener("click", (event) => keep(tokenAt(event)));
document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") keep(null);
});
document.addEventListener("click", (event) => {
  // The browser's Back button then returns to where the link was followed from.
  if (event.target.closest("a")) history.replaceState(null, "", `#${kept?.id ?? views.value}`);
});
views.addEventListener("change", () => show(views.value));
window.addEventListener("hashchange", followAddress);
for (const toggle of toggles) toggle.addEventListener("change", drawSelection);
new ResizeObserver(drawSelection).observe(sheet);
followAddress();
