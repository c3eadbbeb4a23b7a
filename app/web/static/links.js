// A link to another view changes the address and tells Streamlit, as the Back button would.
// That takes a fraction of the time of loading the page anew.
window.followsLinks ||= !document.addEventListener("click", (event) => {
  const link = event.target.closest("a[data-view]");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  history.pushState({}, "", link.href);
  dispatchEvent(new PopStateEvent("popstate"));
  if (link.dataset.view === "other") document.querySelector(".stMain")?.scrollTo(0, 0);
});
