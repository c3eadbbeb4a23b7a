if (!window.followsLinks) {
  window.followsLinks = true;
  const pushState = history.pushState.bind(history);
  const isPlain = (event) =>
    !(event.button || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey);

  // This changes the address and tells Streamlit, as the Back button would.
  // That takes a fraction of the time of loading the page anew.
  const go = (address, toTop) => {
    pushState({}, "", address);
    dispatchEvent(new PopStateEvent("popstate"));
    if (toTop) document.querySelector(".stMain")?.scrollTo(0, 0);
  };

  // The address may have changed since a link was drawn, so only the link's own changes apply.
  const addressOf = (link) => {
    const query = new URLSearchParams(location.search);
    const [from, to] = [new URLSearchParams(link.dataset.view), new URL(link.href).searchParams];
    for (const name of new Set([...from.keys(), ...to.keys()])) {
      if (from.getAll(name).join() === to.getAll(name).join()) continue;
      query.delete(name);
      for (const value of to.getAll(name)) query.append(name, value);
    }
    return `?${query}`;
  };

  const tick = (box) => {
    const [query, id] = [new URLSearchParams(location.search), box.dataset.tick];
    query.has("tick", id) ? query.delete("tick", id) : query.append("tick", id);
    box.ariaChecked = query.has("tick", id);
    go(`?${query}`);
  };

  document.addEventListener("pointerdown", (event) => {
    if (event.pointerType !== "mouse" || !isPlain(event)) return;
    // The list may be drawn anew before the mouse is released.
    const box = event.target.closest("[data-tick]");
    if (box) tick(box);
    // Leaving a field may move the button, when the field's error comes or goes.
    if (document.activeElement?.matches("input, textarea"))
      event.target.closest(".stButton button")?.setPointerCapture(event.pointerId);
  });

  document.addEventListener("click", (event) => {
    const link = event.target.closest("a[data-view], a[data-tick], .stGraphVizChart a");
    if (!link || !isPlain(event)) return;
    event.preventDefault();
    if (link.dataset.tick) event.pointerType === "mouse" && event.detail || tick(link);
    else if (link.dataset.view) go(addressOf(link));
    else go(link.href.baseVal ?? link.href, true);
  });

  // The top bar ignores a click on the open page, though a run's page is not the list of runs.
  document.addEventListener("click", (event) => {
    const link = event.target.closest("a[data-testid=stTopNavLink]");
    if (!link || !isPlain(event) || !location.search) return;
    if (new URL(link.href).pathname !== location.pathname) return;
    event.preventDefault();
    event.stopPropagation();
    go(location.pathname, true);
  }, true);

  // st.switch_page takes two steps, first the query and then the path. Back must skip the first.
  history.pushState = (state, title, address) => {
    const { pathname, search } = new URL(address, location.href);
    const isSecondStep = search && search === location.search && pathname !== location.pathname;
    isSecondStep ? history.replaceState(state, title, address) : pushState(state, title, address);
  };
}
