// The list of cases: filters, search, and each case's details. Users' text reaches the page only as text nodes.
// The filters and the open case are kept in the address, so a link, a reload and Back all show the same.
"use strict";

const FIRST_PAGE = 12;
const PAGE = 100;
const MAX_PRINTED = 2000;
const TONES = { lost: "bad", failed: "bad", gained: "good", passed: "good", missing: "unsure", flaky: "unsure" };
const NOTABLE = ["lost", "gained", "failed", "missing", "removed", "skipped", "flaky", "moved"];
const FILTERS = ["kind", "criterion", "label", "q"];
const LEFT_OUT = { steps: "its steps and further replicates", content: "its inputs, outputs and messages" };

const byId = (id) => document.getElementById(id);
const cases = JSON.parse(byId("case-data").textContent);
const kindButtons = [...document.querySelectorAll(".kinds button")];
const list = byId("case-list");
let state = {};
let matches = [];

// Draws a node of report/html/case/nodes.py: a text, or ["tag.class", attributes?, ...children].
function draw(node) {
  if (!Array.isArray(node)) return node;
  const [spec, ...children] = node;
  const [tag, ...classes] = spec.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes.filter(Boolean));
  for (const child of children.filter(Boolean)) {
    if (child.constructor === Object) Object.entries(child).forEach((pair) => element.setAttribute(...pair));
    else element.append(draw(child));
  }
  return element;
}

// A node's text, without the captions, which every case has.
function textOf(node) {
  if (!Array.isArray(node)) return typeof node === "string" ? node : "";
  if (node[0] === "p.caption") return "";
  return node.slice(1).map(textOf).join("") + (node[0] === "mark" ? "" : "\n");
}

function address(wanted) {
  const names = [...FILTERS, "case", "variant", "replicate"];
  const given = names.map((name) => [name, wanted[name]]).filter(([, value]) => value !== undefined && value !== "");
  return `#${new URLSearchParams(given).toString() || "cases"}`;
}

function go(changes, how = "pushState") {
  state = { ...state, ...changes };
  history[how](state, "", address(state));
}

function place(found, replicate) {
  return { case: found?.id, variant: found?.variant, replicate };
}

function isAddressed(found) {
  return found.id === state.case && (found.variant ?? "") === (state.variant ?? "");
}

function replicateChoices(details, found, shown) {
  const buttons = found.replicates
    .toSorted(([one], [other]) => one - other)
    .map(([number, outcome]) => {
      const pressed = { type: "button", "aria-pressed": number === shown };
      const button = draw(["button", pressed, `${number} `, [`span.result.${TONES[outcome] ?? ""}`, outcome]]);
      button.addEventListener("click", () => {
        go(place(found, String(number)));
        fill(details, found, state.replicate);
        details.querySelector(".choices [aria-pressed=true]").focus();
      });
      return button;
    });
  const caption = found.repeats ? `Replicate (the case has ${found.repeats})` : "Replicate";
  return ["p.choices", ["span.caption", caption], ...buttons];
}

function fill(details, found, replicate) {
  const [shown, , nodes] = found.replicates.find(([number]) => String(number) === replicate) ?? found.replicates[0];
  const link = ["a", { href: address(place(found, found.replicates.length > 1 ? shown : undefined)) }, "Link to this case"];
  const leftOut = found.cut && [
    "p.omitted",
    `This page has no room for ${LEFT_OUT[found.cut]}. `,
    ["code", "evalpin show RUN --case ID"],
    " prints them.",
  ];
  details.querySelector(":scope > .body")?.remove();
  details.append(
    draw([
      "div.body",
      (found.replicates.length > 1 || found.repeats) && replicateChoices(details, found, shown),
      ...nodes,
      leftOut,
      ["p.caption", link, ...(found.labels ?? []).map((label) => `  ·  ${label}`)],
    ]),
  );
}

function row(found) {
  const [[kind, criteria]] = Object.entries(found.kinds);
  const named = NOTABLE.includes(kind) && kind !== "removed" ? criteria.filter((name) => name !== "passed").join(", ") : "";
  const id = found.variant ? `${found.id} [${found.variant}]` : found.id;
  const name = found.question ? ["span.name", found.question, " ", ["code.soft", id]] : ["code.name", id];
  const gist = ["span.gist", named && ["code", named], named && " ", found.gist];
  const details = draw(["details.case", ["summary", [`span.badge.${TONES[kind] ?? ""}`, kind], name, gist]]);
  details.addEventListener("toggle", () => details.children.length > 1 || fill(details, found));
  // Only a reader's own click is a step in the history. It comes before the element opens or closes.
  details.firstChild.addEventListener("click", () => {
    if (!details.open) go(place(found));
    else if (isAddressed(found)) go(place(), "replaceState");
  });
  return details;
}

function showCount() {
  const [shown, total] = [list.children.length, matches.length].map((n) => n.toLocaleString("en"));
  byId("case-count").textContent = matches.length ? `Showing ${shown} of ${total}` : "No case matches";
  byId("more").hidden = list.children.length === matches.length;
}

function showMore(count) {
  const rows = matches.slice(list.children.length, list.children.length + count).map(row);
  list.append(...rows);
  showCount();
  return rows;
}

function isOfKind({ kinds }) {
  if (!state.criterion) return !state.kind || Object.hasOwn(kinds, state.kind);
  const wanted = state.kind ? [state.kind] : NOTABLE;
  return wanted.some((kind) => Object.hasOwn(kinds, kind) && kinds[kind].includes(state.criterion));
}

function holds(found, word) {
  const texts = () => found.replicates.flatMap(([, , nodes]) => nodes.map(textOf));
  found.haystack ??= [found.id, found.variant, found.labels, ...texts()].join("\n").toLowerCase();
  return found.haystack.includes(word);
}

function filter() {
  const words = (state.q ?? "").toLowerCase().split(/\s+/).filter(Boolean);
  matches = cases.filter(
    (found) =>
      isOfKind(found) &&
      (!state.label || found.labels?.includes(state.label)) &&
      words.every((word) => holds(found, word)),
  );
  // A case that the address names, but that lies far down or outside the filters, is put on top.
  const addressed = cases.find(isAddressed);
  if (addressed && !matches.slice(0, FIRST_PAGE).includes(addressed)) {
    matches = [addressed, ...matches.filter((found) => found !== addressed)];
  }
  byId("case-absent").hidden = !state.case || Boolean(addressed);
  for (const button of kindButtons) button.setAttribute("aria-pressed", button.value === (state.kind ?? ""));
  list.replaceChildren();
  showMore(FIRST_PAGE);
}

function setFilter(changes, how) {
  go({ ...changes, ...place() }, how);
  filter();
}

// Shows what the address says. A link to a section of the page keeps the filters as they are.
function follow() {
  const isOurs = location.hash.includes("=");
  const previous = state;
  if (isOurs) state = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  else state = history.state ?? state;
  history.replaceState(state, "");
  if (state === previous && list.children.length) return;

  const at = () => matches.findIndex(isAddressed);
  const isDrawn = at() >= 0 && at() < list.children.length;
  if (!isDrawn || FILTERS.some((name) => state[name] !== previous[name])) filter();
  for (const name of ["criterion", "label"]) byId(name).value = state[name] ?? "";
  byId("search").value = state.q ?? "";

  const details = list.children[at()];
  if (details) {
    fill(details, matches[at()], state.replicate);
    details.open = true;
  } else if (matches.length) {
    list.firstChild.open = ["lost", "failed", "missing"].some((kind) => kind in matches[0].kinds);
  }
  if (isOurs) {
    (details ?? byId("cases")).scrollIntoView();
    details?.firstChild.focus({ preventScroll: true });
  }
}

for (const button of kindButtons) button.addEventListener("click", () => setFilter({ kind: button.value }));
for (const name of ["criterion", "label"]) {
  byId(name).addEventListener("change", () => setFilter({ [name]: byId(name).value }));
}
// The letters of one search are one step in the history.
byId("search").addEventListener("input", () => setFilter({ q: byId("search").value }, state.q ? "replaceState" : "pushState"));
byId("more").addEventListener("click", () => showMore(PAGE)[0].firstChild.focus());
addEventListener("popstate", follow);

// Paper has no button for more. The count below the list says if it still leaves some out.
let shownOnScreen = 0;
addEventListener("beforeprint", () => {
  shownOnScreen = list.children.length;
  showMore(Math.max(0, MAX_PRINTED - shownOnScreen));
});
addEventListener("afterprint", () => {
  while (list.children.length > shownOnScreen) list.lastChild.remove();
  showCount();
});

follow();
