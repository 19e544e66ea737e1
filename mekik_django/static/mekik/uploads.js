/**
 * The files of a client's conversation, over HTTP. The socket knows who the owner is, so it hands out
 * the ticket that each request carries. Whatever is asked while the client is offline waits for it.
 */

const tickets = new WeakMap();

/** A refusal has the server's `code`. A file that did not get through has the code "upload_failed". */
const failure = (code) => Object.assign(new Error(`The file was not uploaded: ${code}`), { code });

const nextChange = (client) => new Promise((resolve) => client.addEventListener("change", resolve, { once: true }));

/** One client's ticket, and the cookie that lets links and images do without it. */
class Tickets {
  #client;
  #current = null;
  #showsFiles = false;
  #timer;

  static of(client) {
    if (!tickets.has(client)) tickets.set(client, new Tickets(client));
    return tickets.get(client);
  }

  constructor(client) {
    this.#client = client;
    client.addEventListener("reset", () => {
      this.#showsFiles = false;
      this.discard();
    });
    // Each change of the client checks the cookie too, because the timer is late after the computer has slept.
    client.addEventListener("change", () => this.#renewCookie());
  }

  discard() {
    this.#current = null;
    clearTimeout(this.#timer);
  }

  async get() {
    while (this.#client.status !== "open") await nextChange(this.#client);
    if (this.#isStale) this.#current = this.#ask();
    return this.#current.ticket;
  }

  async withCookie() {
    this.#showsFiles = true;
    const ticket = await this.get();
    ticket.cookie ??= request(ticket, "POST", "cookie");
    try {
      await ticket.cookie;
    } catch (error) {
      this.discard();
      throw error;
    }
    return ticket;
  }

  get #isStale() {
    return !this.#current || Date.now() >= this.#current.renewAt;
  }

  #ask() {
    const asked = { renewAt: Infinity, ticket: this.#client.uploadTicket() };
    const planRenewal = ({ expiresIn }) => {
      const halfLife = (expiresIn * 1000) / 2;
      asked.renewAt = Date.now() + halfLife;
      clearTimeout(this.#timer);
      this.#timer = setTimeout(() => this.#renewCookie(), halfLife + 1000);
    };
    asked.ticket.then(planRenewal, () => (asked.renewAt = 0));
    return asked;
  }

  #renewCookie() {
    // If this fails, the next change tries again.
    if (this.#showsFiles && this.#isStale && this.#client.status === "open") this.withCookie().catch(() => {});
  }
}

async function request({ url, ticket }, method, path) {
  const response = await fetch(url + path, { method, headers: { "Mekik-Ticket": ticket }, credentials: "include" });
  if (!response.ok) throw new Error(`${method} ${url}${path} drew status ${response.status}.`);
}

/** Upload the file with XMLHttpRequest, because `fetch` does not report an upload's progress. */
function post({ url, ticket }, file, { onProgress, signal }) {
  return new Promise((resolve, reject) => {
    signal?.throwIfAborted();
    const xhr = Object.assign(new XMLHttpRequest(), { responseType: "json", withCredentials: true });
    xhr.open("POST", url);
    xhr.setRequestHeader("Mekik-Ticket", ticket);
    xhr.upload.onprogress = ({ loaded, total }) => total && onProgress?.(loaded / total);
    xhr.onloadend = () => {
      if (signal?.aborted) reject(signal.reason);
      else if (xhr.status === 201 && xhr.response) resolve(xhr.response);
      // A proxy's 413 has no JSON.
      else reject(failure(xhr.response?.code ?? (xhr.status === 413 ? "too_large_for_proxy" : "upload_failed")));
    };
    signal?.addEventListener("abort", () => xhr.abort());
    const form = new FormData();
    form.append("file", file);
    xhr.send(form);
  });
}

/** Upload a `File`, and resolve to what `client.send(text, {files})` takes. `onProgress` gets 0 to 1. */
export async function upload(client, file, options = {}) {
  const own = Tickets.of(client);
  try {
    return await post(await own.get(), file, options);
  } catch (error) {
    if (error.code !== "forbidden") throw error;
    // The ticket has expired, or the session has a new key.
    own.discard();
    return post(await own.get(), file, options);
  }
}

/** Delete an upload that will not be sent. If this fails, the server prunes it later. */
export async function discardUpload(client, { id }) {
  await request(await Tickets.of(client).get(), "DELETE", encodeURIComponent(id));
}

/** The address of a file of this conversation, for a link or an image. It opens only in this browser. */
export async function fileUrl(client, { id }) {
  const { url } = await Tickets.of(client).withCookie();
  return url + encodeURIComponent(id);
}
