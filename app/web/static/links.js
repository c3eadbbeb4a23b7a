if (!window.followsLinks) {
  window.followsLinks = true;
  const pushState = history.pushState.bind(history);

  // A link to another view changes the address and tells Streamlit, as the Back button would.
  // That takes a fraction of the time of loading the page anew.
  document.addEventListener("click", (event) => {
    const link = event.target.closest("a[data-view]");
    if (!link || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
    event.preventDefault();
    pushState({}, "", link.href);
    dispatchEvent(new PopStateEvent("popstate"));
    if (link.dataset.view === "other") document.querySelector(".stMain")?.scrollTo(0, 0);
  });

  // st.switch_page takes two steps, first the query and then the path. Back must skip the first.
  history.pushState = (state, title, address) => {
    const { pathname, search } = new URL(address, location.href);
    const isSecondStep = search && search === location.search && pathname !== location.pathname;
    isSecondStep ? history.replaceState(state, title, address) : pushState(state, title, address);
  };
}
