// What the linked pages do in the browser. Users' text reaches a page only as text nodes.
"use strict";
{
  const LIVE_EVERY_MS = 2000;
  const VERDICTS = ["absent", "passed", "failed", "mixed", "missing", "scored", "excluded"];
  const query = new URLSearchParams(location.search);
  const find = (id) => document.getElementById(id);
  const count = (n, noun) => `${n.toLocaleString("en")} ${noun}${n === 1 ? "" : "s"}`;

  const make = (tag, properties, ...children) => {
    const node = Object.assign(document.createElement(tag), properties);
    node.append(...children);
    return node;
  };

  // An address names only the filters that are set.
  document.addEventListener("formdata", ({ formData }) => {
    for (const [name, value] of [...formData]) if (value === "") formData.delete(name);
  });

  const fill = (form) => {
    for (const field of form.querySelectorAll("[name]")) {
      const value = query.get(field.name) ?? "";
      if (field.options && ![...field.options].some((option) => option.value === value)) field.add(new Option(value));
      field.value = value;
    }
  };

  // Pages that are files have no server to filter the runs. This does what `RunList.matching` does.
  const filterRuns = (form) => {
    fill(form);
    const wanted = Object.fromEntries(new FormData(form));
    const rows = [...document.querySelectorAll(".runs tbody tr")];
    for (const row of rows) {
      const { commit, day, ...exact } = row.dataset;
      row.hidden = !(
        Object.entries(exact).every(([name, value]) => (wanted[name] ?? value) === value) &&
        commit.startsWith((wanted.commit ?? "").trim().toLowerCase()) &&
        (wanted.since ?? day) <= day &&
        day <= (wanted.until ?? day)
      );
    }
    const shown = rows.filter((row) => !row.hidden).length;
    if (rows.length) find("count").textContent = shown ? count(shown, "run") : "No run matches";
  };

  const showMetrics = (runs) => {
    const metrics = runs.map((run) => new Map(run.metrics.map(([name, ...figures]) => [name, figures])));
    const cell = ([estimate, interval] = ["-", ""]) =>
      make("td", {}, make("b", { className: "figure" }, estimate), " ", make("span", { className: "soft figure" }, interval));
    const names = new Set(metrics.flatMap((found) => [...found.keys()]));
    const row = (name) => make("tr", {}, make("th", { scope: "row" }, name), ...metrics.map((found) => cell(found.get(name))));
    find("metric-rows").replaceChildren(...[...names].map(row));
  };

  const showVerdicts = (ids, runs, lists) => {
    if (runs.some((run) => !("verdicts" in run))) {
      find("count").textContent = "These pages do not hold the verdicts of both runs.";
      return;
    }
    const cases = new Map();
    runs.forEach((run, side) =>
      lists[run.list].forEach(([name, id, criterion, variant], at) => {
        const key = JSON.stringify([id, criterion, variant]);
        if (!cases.has(key)) cases.set(key, { name, id, variant, verdicts: ["absent", "absent"] });
        cases.get(key).verdicts[side] = VERDICTS[run.verdicts[at]];
      }),
    );
    for (const [key, { verdicts }] of cases) if (verdicts.every((one) => one === "scored")) cases.delete(key);
    const rank = ({ verdicts: [, now] }) => ["failed", "mixed", "missing", "absent", "excluded", "passed", "scored"].indexOf(now);
    const differing = [...cases.values()].filter(({ verdicts: [before, now] }) => before !== now);
    const shown = differing.sort((a, b) => rank(a) - rank(b)).slice(0, find("verdict-rows").dataset.most);
    const rest = differing.length > shown.length ? ` The first ${shown.length} are listed.` : "";
    find("count").textContent = `${differing.length.toLocaleString("en")} of ${count(cases.size, "verdict")}.${rest}`;
    const row = ({ name, id, variant, verdicts: [before, now] }) =>
      make(
        "a",
        { className: "row case-link", href: `run-${ids[now === "absent" ? 0 : 1]}.html#${new URLSearchParams({ case: id, variant })}` },
        make("span", { className: `badge ${{ failed: "bad", passed: "good" }[now] ?? "unsure"}` }, now),
        make("code", { className: "name" }, name),
        make("span", { className: "gist" }, `${before} in the baseline`),
      );
    find("verdict-rows").replaceChildren(...shown.map(row));
  };

  const compare = ({ runs: known, lists }) => {
    fill(find("pair"));
    const sides = ["baseline", "candidate"];
    const ids = sides.map((side) => query.get(side));
    if (!ids.every((id) => Object.hasOwn(known, id))) return;
    sides.forEach((side, at) => {
      const link = make("a", { href: `run-${ids[at]}.html` }, make("code", {}, ids[at].slice(0, 12)));
      find(`${side}-name`).replaceChildren(at ? "Candidate " : "Baseline ", link);
    });
    find("command").textContent = `evalpin compare --baseline ${ids[0].slice(0, 12)} --candidate ${ids[1].slice(0, 12)}`;
    const runs = ids.map((id) => known[id]);
    showMetrics(runs);
    showVerdicts(ids, runs, lists);
    find("side-by-side").hidden = false;
  };

  // Replaces the part of a page that is under way, and keeps the reader's focus and choices in it.
  const follow = async () => {
    const live = document.querySelector("[data-live]");
    if (!live) return;
    await new Promise((resume) => setTimeout(resume, LIVE_EVERY_MS));
    if (document.hidden) return follow();
    const text = await fetch(location.href).then((response) => response.text(), () => null);
    if (text === null) return; // The server has been stopped.
    const fresh = new DOMParser().parseFromString(text, "text/html").getElementById(live.id);
    if (!fresh) return location.reload();
    const isBusy = live.contains(document.activeElement) && !document.activeElement.id;
    if (!isBusy && fresh.outerHTML !== live.outerHTML) {
      const [focused, chosen] = [document.activeElement.id, live.querySelectorAll("input:checked")];
      live.replaceWith(fresh);
      for (const { id } of chosen) if (find(id)) find(id).checked = true;
      find(focused)?.focus({ preventScroll: true });
    }
    follow();
  };

  const showAddress = () => {
    const form = document.querySelector("form[data-in-page]");
    if (form) filterRuns(form);
    else for (const search of document.querySelectorAll("form[role=search]")) search.reset();
    if (find("run-data")) compare(JSON.parse(find("run-data").textContent));
  };

  showAddress();
  addEventListener("pageshow", showAddress); // After Back, the browser has put other values into the forms.
  follow();
}
