// The buttons that send commands to the API.
"use strict";
{
  const SLOW_AFTER = 5000;
  const busy = new Set(); // the ids of the buttons whose commands have no answer yet

  const send = async (command) => {
    try {
      const headers = { "Content-Type": "application/json" };
      const response = await fetch(document.body.dataset.commands, { method: "POST", headers, body: JSON.stringify(command) });
      const answer = await response.json();
      if (!response.ok) return { outcome: "Refused", text: [answer.message, answer.remedy].filter(Boolean).join("; ") };
      return { outcome: answer.isUnchanged ? "Skipped" : "Done", text: answer.messages.join("; ") || "Done", jobIds: answer.jobIds };
    } catch {
      return { outcome: "Unknown", text: "the controller did not answer, so this may or may not have been done" };
    }
  };

  const warningFor = (button, command, jobs) => {
    const held = command.type === "Requeue" ? jobs.filter((job) => job.isHeld) : [];
    return held.length ? `This also releases the hold on ${dialogs.named(held)}.` : button.dataset.warning;
  };

  // Resolves to the button's command with what was typed, or to null if the person went back.
  const confirmed = async (button, verb, jobs) => {
    const { field, ask: label, choices } = button.dataset;
    const command = JSON.parse(button.dataset.command);
    const warning = warningFor(button, command, jobs);
    const typed = warning || field ? await dialogs.ask({ verb, jobs, warning, label, choices }) : "";
    if (typed === null) return null;
    if (field === "priority") command.fields = { priority: typed };
    else if (field === "for") command.for = typed;
    else if (field) command[field] = typed.split(",").map((word) => word.trim());
    return command;
  };

  // A requeue releases only a hold that the person was told of.
  const commandFor = (command, job) => ({ ...command, target: { job: job.id }, ...(command.type === "Requeue" && { keepHold: !job.isHeld }) });

  // A button with no target acts on each selected job, and one whose target is `false` acts on no job.
  const sendAll = async (command, target, jobs) => {
    const waiting = () => dialogs.toast({ outcome: "Waiting", text: "the controller has not answered yet" });
    const timer = setTimeout(waiting, SLOW_AFTER);
    const results = target === undefined
      ? await Promise.all(jobs.map(async (job) => ({ ...(await send(commandFor(command, job))), job })))
      : [await send(target ? { ...command, target } : command)];
    clearTimeout(timer);
    return results;
  };

  const act = async (button) => {
    const verb = button.textContent.replace("…", "");
    const target = button.dataset.target && JSON.parse(button.dataset.target);
    const jobs = target === undefined ? selection.jobs() : [];
    const command = await confirmed(button, verb, jobs);
    if (!command) return;
    const results = await sendAll(command, target, jobs);
    if ("leadsToJob" in button.dataset && results[0].outcome === "Done") return location.assign(`/jobs/${results[0].jobIds[0]}`);
    document.dispatchEvent(new Event("changed"));
    // The next action must not reach these jobs unasked. If all were refused, they stay for another try.
    const isOver = jobs.length && results.some((result) => result.outcome !== "Refused");
    if (isOver) selection.clear();
    if (results.length > 1) await dialogs.list(verb, results);
    else dialogs.toast(results[0]);
    if (isOver) (document.querySelector(`[data-select="${jobs[0].id}"]`) ?? document.getElementById("main")).focus();
  };

  document.addEventListener("click", async ({ target, detail }) => {
    // By the second click of a double click, the button may have become its opposite.
    if (!target.matches("[data-command]") || detail > 1 || busy.has(target.id)) return;
    busy.add(target.id);
    await act(target).finally(() => busy.delete(target.id));
  });
  document.addEventListener("change", ({ target }) => target.matches("[data-submits]") && target.form.requestSubmit());
}
