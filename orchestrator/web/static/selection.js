// The jobs that are ticked in the list. A job stays selected when an update moves it off the page.
"use strict";
const selection = (() => {
  const byId = (id) => document.getElementById(id);
  const ticks = () => [...document.querySelectorAll("[data-select]")];
  const selected = new Map(); // by id

  const jobOf = ({ dataset }) => ({ id: dataset.select, name: dataset.name, isHeld: "held" in dataset });

  const show = () => {
    if (!byId("selection")) return;
    for (const tick of ticks()) {
      tick.checked = selected.has(tick.dataset.select);
      if (tick.checked) selected.set(tick.dataset.select, jobOf(tick));
    }
    const shown = ticks().filter((tick) => tick.checked).length;
    const all = byId("select-all") ?? {};
    all.checked = shown > 0 && shown === ticks().length;
    all.indeterminate = shown > 0 && !all.checked;
    byId("selection").hidden = !selected.size;
    const unseen = selected.size > shown ? ` (${selected.size - shown} no longer on this page)` : "";
    byId("selected-count").textContent = `${selected.size} selected${unseen}`;
  };

  const select = (tick, isOn) => {
    if (isOn) selected.set(tick.dataset.select, jobOf(tick));
    else selected.delete(tick.dataset.select);
  };

  const clear = () => {
    selected.clear();
    show();
  };

  document.addEventListener("click", (event) => {
    const { target } = event;
    if (target.id === "select-none") selected.clear();
    else if (target.id === "select-all") for (const tick of ticks()) select(tick, target.checked);
    else if (target.matches("[data-select]")) select(target, target.checked);
    else if (target.matches(".to-actions")) {
      event.preventDefault();
      byId("selection").querySelector("button").focus();
    }
    show();
  });
  document.addEventListener("refreshed", show);
  // Going back, a browser restores what was last typed or ticked, which is not what the list is for.
  addEventListener("pageshow", () => {
    byId("filters")?.reset();
    clear();
  });
  return { jobs: () => [...selected.values()], clear };
})();
