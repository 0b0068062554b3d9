// Runs the log viewers on the page: follows each log's end, and reads more of it as the user scrolls or jumps.
"use strict";
{
  const PAUSE = 1000;
  const AT_END = 30; // pixels
  const NEAR_EDGE = 400;
  const MOST_READS = 32; // in one go, so that the user's next wish does not wait long
  const FAR_BEHIND = 2 ** 22; // bytes. So many would push everything out of the window before anyone could see it
  const NOT_FOUND = 404;

  class LogViewer {
    #viewer;
    #view;
    #slider;
    #window;
    #work = Promise.resolve();
    #waiting = 0;
    #isFollowing = true;
    #isLoaded = false;
    #mayHaveChanged = true;

    constructor(viewer) {
      this.#viewer = viewer;
      this.#view = viewer.querySelector("[data-log]");
      this.#slider = viewer.querySelector("[type=range]");
      this.#window = new LogWindow(this.#view);
      new LogSearch(viewer, (offset) => this.#jump(() => this.#window.moveToLine(offset)));
      viewer.querySelector("[data-start]").addEventListener("click", () => this.#goTo(0));
      viewer.querySelector("[data-end]").addEventListener("click", () => this.#goTo(1));
      this.#slider.addEventListener("change", () => this.#goTo(this.#slider.value / this.#slider.max));
      this.#view.addEventListener("scroll", () => this.#waiting || this.#inTurn(() => this.#fillEdges()));
      this.#poll();
    }

    get #below() {
      return this.#view.scrollHeight - this.#view.scrollTop - this.#view.clientHeight;
    }

    get #isRunning() {
      return this.#viewer.parentElement?.hasAttribute("data-running") ?? false;
    }

    async #poll() {
      if (!this.#viewer.isConnected) return;
      if (!document.hidden) await this.#inTurn(() => this.#update());
      setTimeout(() => this.#poll(), this.#isRunning || !this.#isLoaded ? PAUSE : 3 * PAUSE);
    }

    // Reads never overlap, or two could add the same lines.
    #inTurn(step) {
      this.#waiting++;
      this.#work = this.#work
        .then(step)
        .then(() => this.#describe(), (error) => this.#complain(error))
        .finally(() => this.#waiting--);
      return this.#work;
    }

    async #update() {
      const log = this.#window;
      if (!this.#isLoaded) return this.#follow();
      const wasWhole = log.end >= log.size;
      const isRunning = this.#isRunning;
      await log.measure();
      if (log.size < log.end) return this.#follow();
      this.#noteFollowing(wasWhole);
      if (this.#isFollowing && log.size - log.end > FAR_BEHIND) return this.#follow();
      if (this.#mayHaveChanged || log.end < log.size) {
        if (this.#isFollowing) await this.#catchUp();
        else if (wasWhole && !log.isFull) await log.readLater();
      }
      this.#mayHaveChanged = isRunning;
      await this.#fillEdges();
    }

    // The viewer follows while it is scrolled to the bottom, if that is where the log ended when last it looked.
    #noteFollowing(isWhole) {
      this.#isFollowing = this.#below < AT_END && (this.#isFollowing || isWhole);
    }

    async #follow() {
      await this.#window.moveToEnd();
      this.#isLoaded = true;
      this.#isFollowing = true;
      this.#view.scrollTop = this.#view.scrollHeight;
      await this.#fillEdges();
    }

    async #catchUp() {
      const log = this.#window;
      const end = log.size;
      for (let reads = 0; reads < MOST_READS && this.#isFollowing; reads++) {
        await log.readLater(() => this.#noteFollowing(false));
        if (this.#isFollowing) this.#view.scrollTop = this.#view.scrollHeight;
        if (log.end >= end || this.#waiting > 1) return;
      }
    }

    async #fillEdges() {
      const log = this.#window;
      for (let reads = 0; reads < MOST_READS && this.#waiting < 2; reads++) {
        this.#noteFollowing(log.end >= log.size);
        if (log.start > 0 && this.#view.scrollTop < NEAR_EDGE) await log.readEarlier();
        else if (!this.#isFollowing && log.end < log.size && this.#below < NEAR_EDGE) await log.readLater();
        else return;
      }
    }

    // `share` is 0 for the log's start, and 1 for its end.
    #goTo(share) {
      if (share === 1) this.#inTurn(() => this.#follow());
      else this.#jump(() => this.#window.moveNear(Math.floor(share * this.#window.size)));
    }

    #jump(move) {
      this.#inTurn(async () => {
        await move();
        this.#isFollowing = false;
        this.#view.scrollTop = 0;
        await this.#fillEdges();
        this.#view.scrollIntoView({ block: "nearest" });
      });
    }

    #describe() {
      const { start, end, size } = this.#window;
      if (!this.#isLoaded) return;
      const [first, last, total] = [start + 1, end, size].map((bytes) => bytes.toLocaleString("en"));
      let note = `Bytes ${first} to ${last} of ${total}. Scroll for more.`;
      if (!size) note = "Nothing has been written.";
      else if (start === 0 && end === size) note = size === 1 ? "1 byte." : `All ${total} bytes.`;
      if (size && this.#isRunning) note += this.#isFollowing ? " Following." : " Press End to follow.";
      this.#say(note, false);
      const inSight = start + ((end - start) * this.#view.scrollTop) / (this.#view.scrollHeight || 1);
      const share = this.#isFollowing || !size ? 1 : inSight / size;
      if (!this.#slider.matches(":active, :focus-visible")) this.#slider.value = share * this.#slider.max;
    }

    // What has been read stays while a node is away, but not once the file is known to be another's or gone.
    #complain(error) {
      if (error.status === NOT_FOUND) {
        this.#window.clear();
        this.#isLoaded = false;
      }
      this.#say(`${error.status === NOT_FOUND ? "This log is gone" : "Cannot read this log"}: ${error.message}.`, true);
    }

    #say(text, isTrouble) {
      const note = this.#viewer.querySelector(".log-note");
      if (note.textContent !== text) note.textContent = text;
      note.classList.toggle("trouble", isTrouble);
      this.#viewer.querySelector(".log-tools").hidden = !this.#window.end;
      this.#view.classList.toggle("blank", !this.#window.end);
    }
  }

  const started = new WeakSet();
  const startViewers = () => {
    for (const viewer of document.querySelectorAll(".log-viewer")) {
      if (!started.has(viewer)) new LogViewer(viewer);
      started.add(viewer);
    }
  };
  document.addEventListener("refreshed", startViewers);
  startViewers();
}
