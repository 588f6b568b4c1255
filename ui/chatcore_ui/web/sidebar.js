// Gradio runs this once, and provides `element` and `trigger`.
element.addEventListener("click", (event) => {
    const button = event.target.closest("button");
    if (!button) return;
    const row = button.closest("li");
    const name = row.firstElementChild.textContent;
    const choice = { action: button.dataset.action, target_id: row.dataset.id };
    if (choice.action === "rename" && (choice.title = prompt("Rename this chat", name)) === null) return;
    const effect = choice.action === "delete-document" ? " Its chats keep their messages, but go on without it." : "";
    if (choice.action.startsWith("delete") && !confirm(`Delete “${name}” for good?${effect}`)) return;
    trigger("click", choice);
});
