// Keeps the page current: fetches it again and patches what differs, so that focus, ticks and scrolling stay.
"use strict";
{
  const USUAL_PAUSE = 2000;
  const PAUSE_PER_COST = 50; // a slow page is asked for less often, so that watching never slows the work
  const LONGEST_PAUSE = 30000;
  const STALE_AFTER = 4000; // with no answer, beyond what the page last took
  const GIVE_UP_AFTER = 60000;
  const NO_ANSWER = "The controller does not answer, so this page may be out of date. Trying again…";
  const banner = document.getElementById("offline");
  let timer;
  let staleTimer;
  let latest = 0;
  let cost = 0;

  const patch = (old, fresh) => {
    if (old.nodeType !== Node.ELEMENT_NODE) {
      if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    } else if (!old.hasAttribute("data-keep") && !old.isEqualNode(fresh)) {
      for (const { name } of [...old.attributes]) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
      for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
      patchChildren(old, fresh);
    }
  };

  // An element with an id is only ever patched into itself, so a button cannot turn into another under the pointer.
  const patchChildren = (old, fresh) => {
    const wanted = new Set([...fresh.children].map((child) => child.id));
    const byId = new Map([...old.children].filter((child) => child.id).map((child) => [child.id, child]));
    for (const [id, child] of byId) if (!wanted.has(id)) child.remove();
    let next = old.firstChild;
    for (const child of [...fresh.childNodes]) {
      const match = child.id ? byId.get(child.id) : !next?.id && next?.nodeName === child.nodeName && next;
      while (match && next !== match && !next.id) {
        const spare = next;
        next = next.nextSibling;
        spare.remove();
      }
      if (match && match === next) next = next.nextSibling;
      else old.insertBefore(match || child, next);
      if (match) patch(match, child);
    }
    while (next) {
      const spare = next;
      next = next.nextSibling;
      spare.remove();
    }
  };

  const pauseAfter = (cost) => {
    const least = Number(document.querySelector("[data-pause]")?.dataset.pause ?? USUAL_PAUSE);
    return Math.max(least, Math.min(PAUSE_PER_COST * cost, LONGEST_PAUSE));
  };

  const showTrouble = (trouble) => {
    banner.hidden = !trouble;
    banner.textContent = trouble;
  };

  const refresh = async () => {
    clearTimeout(timer);
    if (document.hidden) return;
    const turn = ++latest;
    let trouble = "";
    // A controller that is suspended or stuck accepts the connection, and then says nothing.
    staleTimer ??= setTimeout(() => showTrouble(NO_ANSWER), STALE_AFTER + 2 * cost);
    try {
      const response = await fetch(location.href, { signal: AbortSignal.timeout(GIVE_UP_AFTER) });
      const page = new DOMParser().parseFromString(await response.text(), "text/html");
      if (turn !== latest) return;
      cost = Number(/dur=([\d.]+)/.exec(response.headers.get("Server-Timing"))?.[1] ?? 0);
      if (response.status === 401) trouble = "You have been signed out. Open the link that “orchestrator status” prints.";
      else if (!page.querySelector("[data-live]")) trouble = "The controller cannot show this page just now.";
      const focused = document.activeElement;
      for (const region of page.querySelectorAll("[data-live]")) patch(document.getElementById(region.id), region);
      if (!focused.isConnected) document.getElementById("main").focus({ preventScroll: true });
      document.dispatchEvent(new Event("refreshed"));
    } catch {
      if (turn !== latest) return;
      trouble = NO_ANSWER;
    }
    clearTimeout(staleTimer);
    staleTimer = undefined;
    showTrouble(trouble);
    timer = setTimeout(refresh, pauseAfter(cost));
  };

  document.addEventListener("changed", refresh);
  document.addEventListener("visibilitychange", refresh);
  timer = setTimeout(refresh, pauseAfter(0));
}
