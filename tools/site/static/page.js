// Starts a page's recordings and its lecture view.
"use strict";

{
  const article = document.querySelector("article");
  const hosts = [...article.querySelectorAll(".lk-recording")];
  const players = new Map(hosts.map((host) => [host, new Player(host)]));
  const observer = new IntersectionObserver(
    (entries) =>
      entries.forEach((entry) => entry.isIntersecting && players.get(entry.target).loadRecording()),
    { rootMargin: "600px" },
  );
  hosts.forEach((host) => observer.observe(host));
  enableDiagramZoom(article);
  if (article.querySelector(".cell .lk-explorer")) new Lecture(article, players);

  // screen.css reads the theme where JupyterLab writes it.
  const prefersDark = matchMedia("(prefers-color-scheme: dark)");
  const syncTheme = () => {
    const { theme } = document.body.dataset;
    const isDark = theme === "dark" || (theme !== "light" && prefersDark.matches);
    document.body.dataset.jpThemeLight = !isDark;
  };
  prefersDark.addEventListener("change", syncTheme);
  new MutationObserver(syncTheme).observe(document.body, { attributeFilter: ["data-theme"] });
  syncTheme();

  // On a phone, shrink a long equation, as far as it stays legible. Beyond that it scrolls.
  addEventListener("load", async () => {
    await window.MathJax?.startup?.promise;
    for (const box of article.querySelectorAll(".math-wrapper")) {
      box.style.fontSize = `${Math.max(0.65, box.clientWidth / box.scrollWidth)}em`;
    }
    for (const span of article.querySelectorAll("p span.math")) {
      const scale = span.closest("p").clientWidth / span.offsetWidth; // inline, so it cannot scroll
      if (scale < 1) span.style.fontSize = `${scale}em`;
    }
    showSearchMatch(article); // last, since the equations shift the text
  });

  // On a phone, let a table scroll rather than wrap its sentences at every word.
  for (const cell of article.querySelectorAll("td")) {
    cell.classList.toggle("lk-prose", cell.textContent.length > 90);
  }

  if (window.Stemmer && document.getElementById("search-results")) decorateSearchResults(article);

  // Search quotes the pages that it finds, but a page opened from a file may not read others.
  if (location.protocol === "file:") DOCUMENTATION_OPTIONS.SHOW_SEARCH_SUMMARY = false;
}
