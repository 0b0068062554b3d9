// Follows the ends of the logs on the page.
"use strict";
{
  const KEPT = 100000; // bytes at first, and characters from then on
  const PAUSE = 1500;
  const COLOUR_CODES = /\x1b\[[0-9;?]*[A-Za-z]/g;
  const places = new WeakMap();

  const readOn = async (log) => {
    const place = places.get(log) ?? { offset: null, size: 0, decoder: new TextDecoder() };
    const isFarBehind = place.offset === null || place.size - place.offset > KEPT;
    const response = await fetch(`${log.dataset.log}&offset=${isFarBehind ? -KEPT : place.offset}&length=${KEPT}`);
    if (!response.ok) throw new Error((await response.json()).message);
    const bytes = await response.arrayBuffer();
    const start = Number(response.headers.get("Log-Offset"));
    const wasAtEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 30;
    if (start !== place.offset) log.textContent = start ? "…" : "";
    if (bytes.byteLength) log.append(place.decoder.decode(bytes, { stream: true }).replace(COLOUR_CODES, ""));
    if (log.textContent.length > 2 * KEPT) log.textContent = `…${log.textContent.slice(-KEPT)}`;
    if (wasAtEnd) log.scrollTop = log.scrollHeight;
    places.set(log, { ...place, offset: start + bytes.byteLength, size: Number(response.headers.get("Log-Size")) });
    log.dataset.note = log.textContent ? "" : "Nothing has been written.";
  };

  const follow = async () => {
    for (const log of document.hidden ? [] : document.querySelectorAll("[data-log]")) {
      await readOn(log).catch((error) => (log.dataset.note = `Cannot read this log: ${error.message}`));
    }
    setTimeout(follow, PAUSE);
  };
  follow();
}
