/**
 * What one turn has shown, so that a node that runs again is not shown twice.
 *
 * A node that resumes after a pause, or is recovered after a crash, emits its output again on a new
 * stream. Each such attempt is a "pass". Only an exact repeat of an earlier pass is held back.
 */

export class Turn {
  /** Items that later frames replace, by id. */
  items = new Map();
  /**
   * The piece of streamed text that is growing now: `{key, text, item, skipped, earlier}`. The first `skipped`
   * characters of its `text` repeat one of the `earlier` runs, and are not shown.
   */
  run = null;
  streamed = "";
  #streamId = null;
  #pass = 0;
  #shown = [];
  #runs = [];

  get pass() {
    return this.#pass;
  }

  nextPass() {
    this.#pass++;
    this.#streamId = null;
    this.streamed = "";
  }

  /** Whether this stream follows another, with no pause and no end between them. */
  isCutOffBy(streamId) {
    return this.#streamId !== null && this.#streamId !== streamId;
  }

  enterStream(streamId) {
    if (this.isCutOffBy(streamId)) this.nextPass();
    this.#streamId = streamId;
  }

  /** The item that an earlier pass showed with this content, or else a new one from `create`. */
  itemFor(content, create) {
    const signature = JSON.stringify(content);
    const earlier = this.#shown.find((shown) => shown.pass < this.#pass && shown.signature === signature);
    if (earlier) earlier.pass = this.#pass;
    else this.#shown.push({ signature, pass: this.#pass, item: create() });
    return (earlier ?? this.#shown.at(-1)).item;
  }

  /**
   * With `isNamed`, the key belongs to one model call. Calls may stream side by side, so its earlier run is continued.
   */
  startRun(key, isNamed) {
    this.run = isNamed && this.#runs.findLast((run) => run.key === key);
    if (this.run) return;
    const earlier = this.#runs.filter((run) => run.pass < this.#pass);
    this.run = { key, text: "", item: null, skipped: 0, pass: this.#pass, earlier };
    this.#runs.push(this.run);
  }

  /** Add a delta to the run. Returns the text to show for it, or "" while it only repeats an earlier run. */
  grow(delta, lastItem) {
    const { run } = this;
    run.text += delta;
    this.streamed += delta;
    if (!run.item) {
      const repeated = run.earlier.findLast(({ text }) => text === run.text);
      if (repeated) run.skipped = run.text.length;
      if (run.earlier.some(({ text }) => text.startsWith(run.text))) return "";
      // If a crash cut the last bubble short and this run repeats it, the run continues in that bubble.
      const cut = run.earlier.findLast(({ item, text }) => item === lastItem && run.text.startsWith(text));
      if (cut) Object.assign(run, { item: cut.item, skipped: cut.skipped });
    }
    return run.text.slice(run.skipped);
  }
}
