// Highlights a search's matches, and scrolls to the best one. This replaces Sphinx's file of the
// same name, which marks every "k" for "K-means", even in TeX, and does not scroll.
"use strict";

const SPHINX_HIGHLIGHT_ENABLED = false; // read by Sphinx's searchtools.js
const STEMMER_URL = new URL("language_data.js", document.currentScript.src);
const WORD_PATTERN = /(?:[\p{L}\p{N}_]-)?[\p{L}\p{N}_]+/gu; // "K-means" is one word; see conf.py
const MIN_PARTIAL_LENGTH = 3; // as in Sphinx, a shorter term matches only whole words
const UNSEARCHED_SELECTOR = ".math, .lk-recording, button, script, style";
const BLOCK_SELECTOR = "p, li, td, th, pre, summary, h1, h2, h3, h4";

// searchtools.js calls this instead of its default.
function splitQuery(query) {
  return query.match(WORD_PATTERN) ?? [];
}

// Returns the words under `root`. Those of an image are in its alt text.
function listWords(root) {
  const words = [];
  const walker = document.createTreeWalker(root, NodeFilter.SHOW_TEXT | NodeFilter.SHOW_ELEMENT);
  while (walker.nextNode()) {
    const node = walker.currentNode;
    if (node.parentElement.closest(UNSEARCHED_SELECTOR)) continue;
    for (const { 0: text, index } of (node.nodeValue ?? node.alt ?? "").matchAll(WORD_PATTERN)) {
      words.push({ node, index, length: text.length, text: text.toLowerCase() });
    }
  }
  return words;
}

// Returns the words that match `query`, in document order, each with its matching `term`.
function findMatches(root, query) {
  const stemmer = new Stemmer();
  const words = listWords(root);
  for (const queryWord of splitQuery(query.toLowerCase())) {
    if (stopwords.has(queryWord)) continue;
    const term = stemmer.stemWord(queryWord);
    const isForm = (text) => text.startsWith(term[0]) && stemmer.stemWord(text) === term;
    let matches = words.filter(({ text }) => [text, ...text.split("-")].some(isForm));
    if (!matches.length && term.length >= MIN_PARTIAL_LENGTH) {
      matches = words.filter(({ text }) => text.includes(term));
    }
    for (const word of matches) word.term = term;
  }
  return words.filter((word) => word.term);
}

// Sets each match's `element`. The last comes first, so that the others' indexes stay valid.
function highlightMatches(matches) {
  for (const match of [...matches].reverse()) {
    const { node, index, length } = match;
    match.element = node.alt ? node : node.parentElement.closest(".highlighted");
    if (match.element) continue;
    const range = new Range();
    range.setStart(node, index);
    range.setEnd(node, index + length);
    match.element = Object.assign(document.createElement("span"), { className: "highlighted" });
    range.surroundContents(match.element);
  }
}

// Returns the first match in the block with the most terms. Folded blocks and images lose ties.
function findBestMatch(matches) {
  const blocks = new Map();
  for (const { element, term } of matches) {
    const block = element.closest(BLOCK_SELECTOR);
    if (!blocks.has(block)) blocks.set(block, { element, terms: new Set() });
    blocks.get(block).terms.add(term);
  }
  const getCost = ({ element, terms }) =>
    (element.closest("details:not([open]), img") ? 0.5 : 0) - terms.size;
  return findMinimum([...blocks.values()], getCost)?.element;
}

// On the search page: passes the query on in each result's link, and highlights the results.
function decorateSearchResults(article) {
  const query = new URLSearchParams(location.search).get("q") ?? "";
  const decorate = () => {
    for (const link of article.querySelectorAll("ul.search > li > a")) {
      const url = new URL(link.href);
      url.searchParams.set("highlight", query);
      link.href = url;
    }
    const list = article.querySelector("ul.search");
    if (list) highlightMatches(findMatches(list, query));
    observer.takeRecords(); // those of the highlighting itself
  };
  const observer = new MutationObserver(decorate);
  observer.observe(article, { childList: true, subtree: true });
  decorate();
}

// On a page opened from a result. Esc removes the highlighting.
function showSearchMatch(article) {
  const url = new URL(location);
  const query = url.searchParams.get("highlight");
  if (!query) return;
  url.searchParams.delete("highlight");
  history.replaceState(null, "", url);
  const onload = () => {
    const matches = findMatches(article, query);
    highlightMatches(matches);
    const best = url.hash ? null : findBestMatch(matches); // a hash names a matching heading
    best?.closest("details")?.setAttribute("open", "");
    best?.scrollIntoView({ block: "center", behavior: "instant" });
  };
  appendElement(document.head, "script", { src: STEMMER_URL, onload });
  addEventListener("keydown", ({ key }) => {
    if (key !== "Escape") return;
    for (const span of document.querySelectorAll(".highlighted")) span.className = "";
  });
}
