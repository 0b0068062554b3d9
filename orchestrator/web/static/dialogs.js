// Asks for confirmation, and tells what came of a command.
"use strict";
const dialogs = (() => {
  const NAMES_SHOWN = 5;
  const byId = (id) => document.getElementById(id);
  const element = (tag, textContent, className = "") => Object.assign(document.createElement(tag), { textContent, className });

  const named = (jobs) => {
    const more = jobs.length > NAMES_SHOWN ? ` and ${jobs.length - NAMES_SHOWN} more` : "";
    return jobs.slice(0, NAMES_SHOWN).map((job) => job.name).join(", ") + more;
  };

  // Resolves to what was typed, or to null if the person went back. With no label, there is nothing to type.
  const ask = ({ verb, jobs, warning, label, choices }) => {
    const dialog = byId("question");
    const field = byId("question-field");
    const yes = byId("question-yes");
    const input = field.querySelector("input");
    byId("question-title").textContent = jobs.length ? `${verb}: ${named(jobs)}` : verb;
    byId("question-text").textContent = warning ?? "";
    field.firstChild.textContent = label ?? "";
    field.hidden = !label;
    input.disabled = !label;
    input.value = "";
    input.setAttribute("list", choices ?? "");
    yes.textContent = label ? "Apply" : `Yes, ${verb.toLowerCase()}`;
    yes.className = warning ? "primary danger" : "primary";
    dialog.returnValue = "";
    dialog.showModal();
    return new Promise((resolve) => {
      dialog.onclose = () => resolve(dialog.returnValue === "yes" ? input.value.trim() : null);
    });
  };

  // Shows one result for a few seconds. Each result has an outcome, such as "Done", and a text.
  const toast = ({ outcome, text }) => {
    const note = element("p", outcome === "Done" ? text : `${outcome}: ${text}`, outcome);
    note.addEventListener("click", () => note.remove());
    byId("toasts").append(note);
    setTimeout(() => note.remove(), outcome === "Done" ? 5000 : 15000);
  };

  // Lists the results for several jobs until it is closed, with those that need attention first.
  const list = (verb, results) => {
    const groups = ["Unknown", "Refused", "Skipped", "Done"].map((outcome) => results.filter((result) => result.outcome === outcome));
    const counts = groups.filter((group) => group.length).map((group) => `${group.length} ${group[0].outcome.toLowerCase()}`);
    byId("results-title").textContent = `${verb}: ${counts.reverse().join(", ")}`;
    const rows = groups.flat().map(({ outcome, text, job }) => {
      const row = element("li", "");
      row.append(element("span", outcome, `state ${outcome}`), element("span", text.startsWith(job.name) ? text : `${job.name}: ${text}`));
      return row;
    });
    byId("results-list").replaceChildren(...rows);
    byId("results").showModal();
    return new Promise((resolve) => (byId("results").onclose = resolve));
  };

  byId("question-back").addEventListener("click", () => byId("question").close());
  return { ask, toast, list, named };
})();
