const chat = document.querySelector("mekik-chat");

// A child of the element is shown above its text box.
const prompts = document.querySelector(".prompts");
chat.append(prompts);
prompts.hidden = false;
for (const button of prompts.children) {
  // The second click of a double click has a `detail` of 2.
  button.addEventListener("click", ({ detail }) => detail > 1 || chat.send(button.textContent));
}

chat.registerTool({
  name: "get_time_zone",
  description: "The time zone that the customer's browser is set to.",
  run: () => Intl.DateTimeFormat().resolvedOptions().timeZone,
});

document.querySelector("nav [aria-current]")?.scrollIntoView({ block: "nearest", inline: "center" });
