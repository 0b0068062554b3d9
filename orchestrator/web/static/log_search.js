// Searches a whole log on the server, and lists the matching lines, a hundred at a time.
"use strict";

class LogSearch {
  static #LISTED = 100;

  #form;
  #results;
  #status;
  #list;
  #more;
  #showLine;
  #current = new AbortController();

  // `showLine` is called with the offset of the line that the user picks.
  constructor(viewer, showLine) {
    this.#form = viewer.querySelector("[data-search]");
    this.#results = viewer.querySelector(".log-matches");
    this.#status = this.#results.querySelector("[role=status]");
    this.#list = this.#results.querySelector("ol");
    this.#more = this.#results.querySelector("[data-more]");
    this.#showLine = showLine;
    const box = this.#form.elements.text;
    this.#form.addEventListener("submit", (event) => {
      event.preventDefault();
      this.#search(box.value, 0, 0);
    });
    box.addEventListener("input", () => box.value || this.#search("", 0, 0));
  }

  // Lists the next matches from an offset. `passed` is how many came before it.
  async #search(text, offset, passed) {
    this.#current.abort();
    this.#current = new AbortController();
    const { signal } = this.#current;
    if (document.activeElement === this.#more) this.#form.elements.text.focus();
    this.#list.replaceChildren();
    this.#more.hidden = true;
    this.#results.hidden = !text;
    if (!text) return;
    this.#status.textContent = "Searching…";
    try {
      const next = await this.#fillList(text, offset, signal);
      const total = passed + this.#list.childElementCount;
      this.#status.textContent = LogSearch.#summary(passed, total, next !== null);
      this.#more.hidden = next === null;
      this.#more.onclick = () => this.#search(text, next, total);
    } catch (error) {
      if (!signal.aborted) this.#status.textContent = `Cannot search this log: ${error.message}.`;
    }
  }

  // Returns the offset from which to search on, or null at the log's end.
  async #fillList(text, offset, signal) {
    while (offset !== null && this.#list.childElementCount < LogSearch.#LISTED) {
      const query = new URLSearchParams({ text, offset, limit: LogSearch.#LISTED - this.#list.childElementCount });
      const response = await fetchOrExplain(`${this.#form.dataset.search}&${query}`, signal);
      const { items, next, size } = await response.json();
      signal.throwIfAborted();
      this.#list.append(...items.map((match) => this.#row(match)));
      if (next !== null) this.#status.textContent = `Searching… ${Math.floor((100 * next) / size)}%`;
      offset = next;
    }
    return offset;
  }

  #row({ offset, text }) {
    const button = document.createElement("button");
    button.type = "button";
    button.textContent = text.trim() || "(blank)";
    button.addEventListener("click", () => this.#showLine(offset));
    const row = document.createElement("li");
    row.append(button);
    return row;
  }

  static #summary(passed, total, mayBeMore) {
    if (total === passed) return passed ? "No more lines match." : "No line matches.";
    if (!passed && !mayBeMore) return total === 1 ? "1 line matches." : `${total} lines match.`;
    return `Matches ${passed + 1} to ${total}${mayBeMore ? "" : ", which are the last"}.`;
  }
}
