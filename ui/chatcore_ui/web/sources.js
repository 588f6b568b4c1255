// Gradio runs this once, and provides `trigger`. Links to passages stand all over the page.
const choose = (event) => {
    const button = event.target.closest?.('[class*=" at-"], .pane .close, .document .detach');
    if (!button || (event.type === "keydown" && event.key !== "Enter")) return;
    if (button.matches(".detach")) return trigger("clear", { document_id: button.dataset.id });
    trigger("click", { passage: [...button.classList].find((name) => name.startsWith("at-")) ?? "" });
};
document.addEventListener("click", choose);
document.addEventListener("keydown", choose);

const reveal = async () => {
    const sheet = document.querySelector(".pane .sheet");
    const picture = sheet?.querySelector("img");
    await picture?.decode().catch(() => {});
    const top = picture ? picture.dataset.top * picture.height : sheet?.querySelector("mark")?.offsetTop;
    if (sheet) sheet.scrollTop = (top ?? 0) - sheet.clientHeight / 3;
};
const observePane = () => {
    const pane = document.querySelector("#passage");
    if (!pane) return requestAnimationFrame(observePane);
    new MutationObserver(reveal).observe(pane, { childList: true, subtree: true, characterData: true });
};
observePane();
