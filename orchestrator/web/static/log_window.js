// Shows an unbroken part of a log, of bounded size, which can grow at either end or move elsewhere.
"use strict";

// Fetches from the API. Throws an Error whose message is for the user, with the HTTP status if there was an answer.
const fetchOrExplain = async (address, signal = AbortSignal.timeout(60000)) => {
  const response = await fetch(address, { signal }).catch(() => {
    throw new Error("the controller does not answer");
  });
  if (response.ok) return response;
  const refusal = await response.json().catch(() => ({ message: response.statusText }));
  throw Object.assign(new Error(refusal.message), { status: response.status });
};

// The part is a list of blocks, which meet at the ends of lines where there are any. The last one is read again and
// again, because a progress bar may redraw it, and a log with a maxLogSize rewrites its last 32 KiB.
class LogWindow {
  static #BLOCK = 2 ** 16; // bytes
  static #MOST_WEIGHT = 2 ** 20; // characters on show, with an allowance for each node and line
  static #NODE_WEIGHT = 30;
  static #LINE_WEIGHT = 10;
  static #NEWLINE = 10;
  static #RETURN = 13;

  size = 0; // of the whole log
  #blocks = [];
  #view;

  constructor(view) {
    this.#view = view;
  }

  get start() {
    return this.#blocks[0]?.start ?? 0;
  }

  get end() {
    return this.#blocks.at(-1)?.end ?? 0;
  }

  get isFull() {
    return this.#blocks.reduce((sum, block) => sum + block.weight, 0) > LogWindow.#MOST_WEIGHT;
  }

  clear() {
    this.#blocks = [];
    this.#view.replaceChildren();
  }

  async measure() {
    await this.#read(0, 0);
  }

  // Moves to the first line that starts after an offset, which counts from the end if it is negative.
  async moveNear(offset) {
    const { start, bytes } = await this.#readLines(offset, 2 * LogWindow.#BLOCK);
    const skipped = start ? LogWindow.#boundary(bytes, 0) : 0;
    this.clear();
    this.#draw(this.#append(start + skipped), bytes.subarray(skipped));
  }

  async moveToEnd() {
    await this.moveNear(-2 * LogWindow.#BLOCK);
  }

  // Moves to the line that starts at an offset, and marks it.
  async moveToLine(offset) {
    const { start, bytes } = await this.#readLines(offset, 2 * LogWindow.#BLOCK);
    const length = bytes.indexOf(LogWindow.#NEWLINE) + 1;
    this.clear();
    const block = this.#append(start);
    block.element.classList.add("found");
    if (length) this.#split(block, bytes, length);
    else this.#draw(block, bytes);
  }

  // `beforeChange` is called when the bytes have come, which is the last moment to see where the user has scrolled.
  async readLater(beforeChange = () => {}) {
    const block = this.#blocks.at(-1) ?? this.#append(0);
    const { bytes } = await this.#readLines(block.start, 4 * LogWindow.#BLOCK);
    beforeChange();
    block.element.classList.remove("found"); // it is about to hold other lines too
    if (this.size < block.end) return this.moveToEnd(); // its task has emptied the file
    if (bytes.length <= 2 * LogWindow.#BLOCK) return this.#draw(block, bytes);
    this.#split(block, bytes, LogWindow.#boundary(bytes, bytes.length - 1.5 * LogWindow.#BLOCK));
    while (this.#mayDrop(this.#blocks[0])) this.#keepingPlace(() => this.#blocks.shift().element.remove());
  }

  async readEarlier() {
    const offset = Math.max(this.start - 2 * LogWindow.#BLOCK, 0);
    const { start, bytes } = await this.#read(offset, this.start - offset);
    if (this.size < this.end) return this.moveToEnd();
    const skipped = start ? LogWindow.#boundary(bytes, 0) : 0;
    const block = LogWindow.#newBlock(start + skipped);
    this.#blocks.unshift(block);
    this.#draw(block, bytes.subarray(skipped));
    this.#keepingPlace(() => this.#view.prepend(block.element));
    while (this.#mayDrop(this.#blocks.at(-1))) this.#blocks.pop().element.remove();
  }

  async #read(offset, length) {
    const response = await fetchOrExplain(`${this.#view.dataset.log}&offset=${offset}&length=${length}`);
    const bytes = new Uint8Array(await response.arrayBuffer());
    this.size = Number(response.headers.get("Log-Size"));
    return { start: Number(response.headers.get("Log-Offset")), bytes };
  }

  // Where the log goes on, this stops at the end of a line, since half of one could be misread as all of it.
  async #readLines(offset, length) {
    const { start, bytes } = await this.#read(offset, length);
    if (bytes.length < length || start + length >= this.size) return { start, bytes };
    return { start, bytes: bytes.subarray(0, LogWindow.#boundary(bytes, length - LogWindow.#BLOCK / 2)) };
  }

  #append(start) {
    const block = LogWindow.#newBlock(start);
    this.#blocks.push(block);
    this.#view.append(block.element);
    return block;
  }

  // Leaves the first `length` bytes in the last block, and starts another with the rest.
  #split(block, bytes, length) {
    const next = this.#append(block.start + length);
    next.style = this.#draw(block, bytes.subarray(0, length));
    this.#draw(next, bytes.subarray(length));
  }

  // Makes a block show these bytes, and returns the style in which they end.
  #draw(block, bytes) {
    const terminal = new Terminal(block.style);
    terminal.write(new TextDecoder().decode(bytes, { stream: true })); // half a character waits for its other half
    const isRedrawnInNext = block !== this.#blocks.at(-1) && bytes.at(-1) === LogWindow.#RETURN;
    if (isRedrawnInNext) terminal.eraseLine();
    const runs = terminal.runs();
    LogWindow.#patch(block.element, runs.map(terminalNode));
    block.end = block.start + bytes.length;
    const layoutWeight = runs.length * LogWindow.#NODE_WEIGHT + terminal.lineCount * LogWindow.#LINE_WEIGHT;
    block.weight = runs.reduce((sum, run) => sum + run.text.length, layoutWeight);
    return terminal.style;
  }

  // A block that is in sight stays even in a full window, since the user may be reading it.
  #mayDrop(block) {
    if (!this.isFull || this.#blocks.length <= 2) return false;
    const box = block.element.getBoundingClientRect();
    const sight = this.#view.getBoundingClientRect();
    return box.bottom < sight.top || box.top > sight.bottom || !box.height;
  }

  // Makes a change above what is in sight, without moving that.
  #keepingPlace(change) {
    const fromBottom = this.#view.scrollHeight - this.#view.scrollTop;
    change();
    this.#view.scrollTop = this.#view.scrollHeight - fromBottom;
  }

  static #newBlock(start) {
    const element = document.createElement("span");
    element.className = "block";
    return { start, end: start, style: Terminal.PLAIN, element, weight: 0 };
  }

  // Changes only what differs, so that a selection outlasts new output.
  static #patch(element, nodes) {
    const old = [...element.childNodes];
    for (const spare of old.splice(nodes.length)) spare.remove();
    for (const [place, node] of nodes.entries()) {
      const before = old[place];
      if (!before) element.append(node);
      else if (before.isEqualNode(node)) continue;
      else if (before.data && node.data?.startsWith(before.data)) before.appendData(node.data.slice(before.length));
      else before.replaceWith(node);
    }
  }

  // Finds where a block may start, soon after a place: at a line, a redrawing of one, or at least a character.
  static #boundary(bytes, from) {
    const near = bytes.subarray(from, from + LogWindow.#BLOCK / 2);
    const newline = near.indexOf(LogWindow.#NEWLINE) + 1;
    const redrawing = near.subarray(0, -1).indexOf(LogWindow.#RETURN) + 1;
    return from + (newline || redrawing || Math.max(near.findIndex((byte) => byte >> 6 !== 0b10), 0));
  }
}
