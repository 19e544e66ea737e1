/** What to tell the customer about a refusal. The server's own messages are in English, and for developers. */

import { language, t, text } from "./dom.js";
import { fileSize } from "./messages.js";

/** `pauses` are the open ones. If they are all waits, the customer has nothing to answer, and is told to try later. */
export function explain({ code, message }, pauses) {
  const waits = code === "interrupted" && pauses.size > 0 && [...pauses.values()].every(({ event }) => event === "waiting");
  if (code === "busy" || waits) return t("The assistant is still working. Try again in a moment.");
  if (code === "interrupted") return t("An open request has to be answered first.");
  if (code === "not_interrupted") return t("No longer waiting for an answer");
  if (code === "invalid_answer") return t("That answer was not accepted.");
  if (code === "invalid_files") return t("A file is no longer available. Attach it again.");
  if (code === "no_uploads") return t("This chat does not take files.");
  if (code === "rate_limited") return t("Too many messages. Wait a moment and try again.");
  if (code === "over_a_limit") return t("Too many chats or messages at once. Trying again shortly.");
  if (code === "too_large") return t("That is too long to send.");
  if (code === "forbidden") return t("You are not allowed to do that.");
  if (code === "internal") return t("Something went wrong on our side.");
  return text(message) || text(code);
}

function nameOfType(type) {
  const groups = { "image/*": t("images"), "video/*": t("videos"), "audio/*": t("audio files"), "text/*": t("text files") };
  return groups[type] ?? (type === "text/plain" ? "TXT" : type.split(/[/.]/).at(-1).toUpperCase());
}

/** Why this file is not taken, or undefined if it is worth another try. */
export function explainFile(code, name, limits) {
  if (!limits) return t("This chat does not take files.");
  if (code === "file_too_large") return t("%(name)s is too large. The limit is %(size)s.", { name, size: fileSize(limits.maxBytes) });
  if (code === "too_large_for_proxy") return t("%(name)s is too large.", { name });
  if (code === "file_empty") return t("%(name)s is empty.", { name });
  if (code === "file_count") return t("%(name)s was not added. Files per message: at most %(count)s.", { name, count: limits.maxFiles });
  if (code === "too_many_files") return t("%(name)s was not added. Too many files are waiting to be sent.", { name });
  if (code !== "file_type") return undefined;
  const types = new Intl.ListFormat(language()).format(new Set(limits.types.map(nameOfType)));
  return t("%(name)s is not a kind of file that this chat takes. It takes %(types)s.", { name, types });
}
