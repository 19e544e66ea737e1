/** The official clients, driven from Python: each line in is a command, and each line out is what the client holds. */

import { createInterface } from "node:readline";
import process from "node:process";
import { HttpAgent } from "@ag-ui/client";

const [kind, firstServer] = process.argv.slice(2);
const { AbstractChat, DefaultChatTransport, lastAssistantMessageIsCompleteWithApprovalResponses, validateUIMessages } =
  await import(kind === "agui" ? "ai" : kind);
let server = firstServer;
let cookie = "";
let posts = 0;

/** As a browser behind a load balancer: it keeps the cookie, and reaches whichever server is named now. */
async function browserFetch(path, options = {}) {
  posts += options.method === "POST";
  const response = await fetch(server + path, { ...options, headers: { ...options.headers, cookie } });
  cookie = response.headers.get("set-cookie")?.split(";")[0] ?? cookie;
  return response;
}

async function until(condition) {
  while (!condition()) await new Promise((resolve) => setTimeout(resolve, 10));
}

class Chat extends AbstractChat {
  constructor(messages) {
    const state = {
      status: "ready",
      messages,
      pushMessage: (message) => state.messages.push(structuredClone(message)),
      popMessage: () => state.messages.pop(),
      replaceMessage: (index, message) => (state.messages[index] = structuredClone(message)),
      snapshot: (value) => structuredClone(value),
    };
    const transport = new DefaultChatTransport({ api: "/chat", fetch: browserFetch });
    super({ id: "chat", state, transport, sendAutomaticallyWhen: lastAssistantMessageIsCompleteWithApprovalResponses });
  }
}

let chat = new Chat([]);
let running;
const aiSdk = {
  say: (text) => chat.sendMessage({ text }),
  begin(text) {
    running = chat.sendMessage({ text });
    return until(() => chat.status === "streaming");
  },
  async approve(approved) {
    const [before, part] = [posts, chat.lastMessage.parts.find(({ state }) => state === "approval-requested")];
    await chat.addToolApprovalResponse({ id: part.approval.id, approved });
    await until(() => posts > before && ["ready", "error"].includes(chat.status));
  },
  async reload() {
    await chat.stop();
    chat = new Chat(await validateUIMessages({ messages: await (await browserFetch("/chat/chat")).json() }));
  },
  resume() {
    running = chat.resumeStream();
    return until(() => chat.status === "streaming");
  },
  finish: () => running,
  holds: () => ({ messages: chat.messages, error: chat.error?.message, posts }),
};

const newAgent = () => new HttpAgent({ url: "/agui", threadId: "thread", fetch: browserFetch });
let agent = newAgent();
const agui = {
  say(content) {
    agent.addMessage({ id: `m${posts}`, role: "user", content });
    return agent.runAgent();
  },
  begin(text) {
    running = agui.say(text).catch(() => {});
    return until(() => agent.messages.at(-1).role === "assistant" && agent.messages.at(-1).content);
  },
  approve(approved) {
    const answer = ({ id }) => ({ interruptId: id, status: "resolved", payload: { approved } });
    return agent.runAgent({ resume: agent.pendingInterrupts.map(answer) });
  },
  reload() {
    agent = newAgent();
    running = agent.runAgent();
    return until(() => agent.messages.length);
  },
  finish: () => running,
  holds: () => ({ messages: agent.messages, interrupts: agent.pendingInterrupts }),
};

const commands = { ...(kind === "agui" ? agui : aiSdk), use: (url) => (server = url) };
for await (const line of createInterface({ input: process.stdin })) {
  const [name, argument] = JSON.parse(line);
  await commands[name](argument);
  console.log(JSON.stringify(commands.holds()));
}
