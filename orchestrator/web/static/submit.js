// The Submit page. The form is sent in the background, so that no answer or lack of one can lose what was typed.
"use strict";
{
  const NO_ANSWER = "The controller did not answer.";
  const MAYBE_SUBMITTED = `${NO_ANSWER} The job may have been submitted, so look at the list of jobs in another tab.`;
  const SIGNED_OUT = "You have been signed out. In another tab, open the link that “orchestrator status” prints, and then try again here.";
  const form = document.getElementById("job-form");
  const report = document.getElementById("report");
  const { mode, text: manifest } = form.elements;
  let untouched = manifest.defaultValue; // what the editor holds if nothing has been typed into it

  // The key is kept in the history, so that the controller knows this form even after Back or a reload.
  const key = history.state?.key ?? crypto.getRandomValues(new Uint32Array(4)).join("-");
  history.replaceState({ key }, "");

  const showMode = () => {
    for (const part of form.querySelectorAll("[data-mode]")) part.hidden = part.dataset.mode !== mode.value;
  };

  const notice = (textContent) => {
    const note = Object.assign(document.createElement("p"), { textContent, className: "notice bad" });
    return { report: note.outerHTML };
  };

  const send = async (button) => {
    const body = JSON.stringify({ ...Object.fromEntries(new FormData(form)), key });
    try {
      const response = await fetch(`/submit/${button}`, { method: "POST", headers: { "Content-Type": "application/json" }, body });
      const answer = await response.json();
      if (response.status === 401) return notice(SIGNED_OUT);
      return answer.message ? notice(`Refused: ${answer.message}`) : answer;
    } catch {
      return notice(button === "submit" ? MAYBE_SUBMITTED : NO_ANSWER);
    }
  };

  const showReport = (html) => {
    report.innerHTML = html;
    const faulty = new Set([...report.querySelectorAll("[data-field]")].map((part) => part.dataset.field));
    for (const field of form.querySelectorAll("[name]")) field.ariaInvalid = faulty.has(field.name) ? "true" : null;
    const lines = (severity) => [...report.querySelectorAll(`.${severity} [data-line]`)].map((link) => [Number(link.dataset.line), severity]);
    editor.mark(new Map([...lines("warning"), ...lines("error")]));
  };

  const save = (fileName, text) => {
    const href = URL.createObjectURL(new Blob([text], { type: "application/yaml" }));
    Object.assign(document.createElement("a"), { href, download: fileName }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60000);
  };

  const edit = async (text) => {
    const question = { verb: "Replace", jobs: [], warning: "What you typed in the YAML editor is replaced by the short form's job." };
    if (manifest.value !== untouched && (await dialogs.ask(question)) === null) return;
    manifest.value = text;
    untouched = text;
    mode.value = "editor";
    showMode();
    showReport("");
    manifest.focus();
  };

  const press = async (button) => {
    const outcome = await send(button);
    if (outcome.location) return location.assign(outcome.location); // the form stays busy while the page goes
    if (outcome.fileName) save(outcome.fileName, outcome.text ?? "");
    if (outcome.report) {
      showReport(outcome.report);
      report.focus();
    } else await edit(outcome.text);
    form.ariaBusy = null;
  };

  form.addEventListener("submit", (event) => {
    event.preventDefault();
    if (form.ariaBusy) return;
    form.ariaBusy = "true";
    press(event.submitter.value);
  });
  form.addEventListener("change", showMode);
  report.addEventListener("click", (event) => {
    const link = event.target.closest('a[href^="#field-"]');
    if (!link) return;
    event.preventDefault();
    const { line, column, width } = link.dataset;
    mode.value = document.querySelector(link.hash).closest("[data-mode]").dataset.mode;
    showMode();
    if (line) editor.select(Number(line), Number(column), Number(width));
    else document.querySelector(link.hash).focus();
  });
  addEventListener("pageshow", () => {
    form.ariaBusy = null;
    setTimeout(showMode); // a browser puts the typed values back just after this event
  });
}
