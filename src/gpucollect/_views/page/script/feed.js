// Fetches ui/overview.json, and knows when what it has is old.
//
// A large cluster is asked less often, so that an open page cannot keep its exporter busy. In
// between, the health probe, which costs next to nothing, shows that the exporter has stopped
// answering, and that it is back.

const REFRESH_MS = 5000;
const LONGEST_PAUSE_MS = 30000;
const PROBE_MS = 3000;
const PATIENCE_MS = 4000;
const TIMEOUT_MS = 60000;
// A proxy may serve us at /prefix as well as at /prefix/.
const base = location.origin + location.pathname.replace(/\/?$/, "/");

// The timer is our own, so that it covers the body as well as the head.
async function get(path, timeout, stop = new AbortController()) {
  const timer = setTimeout(() => stop.abort(new Error("the request timed out")), timeout);
  try {
    const reply = await fetch(base + path, { cache: "no-store", signal: stop.signal });
    if (!reply.ok) throw Object.assign(new Error(`HTTP ${reply.status}`), { status: reply.status });
    return { text: await reply.text(), date: Date.parse(reply.headers.get("Date")) };
  } catch (error) {
    throw error instanceof TypeError ? new Error("the connection failed") : error;
  } finally {
    clearTimeout(timer);
  }
}

class Feed {
  data = null;
  #failure = null;
  #silence = null;
  #request = null;
  #isProbing = false;
  #askedAt = 0;
  #dueAt = 0;
  #heardAt = 0;
  #collectedAt = 0;
  #durations = [];

  constructor(onChange) {
    this.onChange = onChange;
  }

  get failure() {
    return this.#silence ?? this.#failure;
  }

  get ageSeconds() {
    return Math.max(Date.now() - this.#collectedAt, 0) / 1000;
  }

  // One slow answer, as after a freeze, says nothing of what the next will cost.
  get #usualMs() {
    return Math.min(...this.#durations);
  }

  get isLate() {
    return Date.now() > this.#dueAt + PATIENCE_MS + 1.5 * this.#usualMs;
  }

  get hasJustAsked() {
    return Date.now() < this.#askedAt + PATIENCE_MS / 2;
  }

  tick() {
    if (document.hidden && this.data) return;
    if (!this.#request && Date.now() >= this.#dueAt) this.refresh();
    if (!this.#isProbing && Date.now() >= this.#heardAt + PROBE_MS) this.#probe();
  }

  async refresh() {
    this.#request?.abort();
    const request = (this.#request = new AbortController());
    this.#askedAt = Date.now();
    try {
      const { text, date } = await get("ui/overview.json", TIMEOUT_MS, request);
      this.data = JSON.parse(text);
      this.#heardAt = Date.now();
      this.#durations = [...this.#durations.slice(-1), Date.now() - this.#askedAt];
      this.#dueAt = Date.now() + Math.min(Math.max(REFRESH_MS, 4 * this.#usualMs), LONGEST_PAUSE_MS);
      // The age comes from the server's clock alone, since the reader's may be wrong.
      this.#collectedAt = Date.now() - Math.max(date - 1000 * this.data.time || 0, 0);
      this.#failure = this.#silence = null;
    } catch (error) {
      if (request !== this.#request) return;
      // A proxy's page for signing in has the status 200 too.
      this.#failure = error instanceof SyntaxError ? "something else answers in its place; reload the page" : error.message;
      this.#dueAt = Date.now() + PROBE_MS;
    }
    this.#request = null;
    this.onChange();
  }

  async #probe() {
    const asked = (this.#heardAt = Date.now());
    this.#isProbing = true;
    // A proxy that will not pass the probe on says nothing about the exporter.
    const error = await get("-/healthy", PATIENCE_MS).then(() => null, (one) => (one.status < 500 ? null : one));
    this.#isProbing = false;
    if (error && this.#heardAt === asked) this.#silence = error.message;
    else if (this.#silence) {
      // A request from before the silence may never be answered. The mark stays until a new one is.
      [this.#failure, this.#silence] = [this.#silence, null];
      this.refresh();
    }
    this.onChange();
  }
}
