// Shows how far a change of model is. Only the progress is replaced, so that Cancel keeps its focus.
const POLL_MILLISECONDS = 700;

for (;;) {
    await new Promise((resolve) => setTimeout(resolve, POLL_MILLISECONDS));
    const html = await fetch("models?poll=1").then((response) => response.text(), () => null);
    if (html === null) continue;
    const progress = new DOMParser().parseFromString(html, "text/html").querySelector("#progress");
    if (!progress) break;
    document.querySelector("#progress").replaceWith(progress);
}
location.reload();
