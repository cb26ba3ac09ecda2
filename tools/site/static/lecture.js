// The lecture view: a lesson's explorers and diagrams, one at a time, with question and answer.
"use strict";

const SHORT_QUESTION_LENGTH = 130; // characters

function findSlides(article) {
  const slides = [];
  let section, heading, question, output;
  const parts = `h1, h2, h3, p, ${DIAGRAM_SELECTOR}, .lk-explorer, .cell_output, details`;
  for (const part of article.querySelectorAll(parts)) {
    const addSlide = (content, prompt) => slides.push({ heading, content, question: prompt });
    const text = part.textContent.replace(/¶$/, "");
    if (part.matches("h1, h2")) [heading, section, question] = [text, text, undefined];
    else if (part.matches("h3")) heading = text.startsWith("Exercise") ? section : text;
    else if (part.matches("p") && text.startsWith("Predict.")) [question, output] = [part, null];
    else if (part.matches("img")) addSlide(part);
    else if (part.matches(".lk-explorer")) addSlide(part, question);
    else if (part.matches(".cell_output")) output = part;
    else if (part.matches("details") && part.firstElementChild.textContent === "Answer") {
      // Some questions are answered by a table or a figure, and not by an explorer.
      if (question && output && !slides.some((slide) => slide.question === question))
        addSlide(output, question);
      const questionSlide = slides.find((slide) => question && slide.question === question);
      if (questionSlide) questionSlide.answer = part;
      question = undefined;
    }
  }
  return slides;
}

// A short or missing question is preceded by the previous paragraph, as context.
function createCaption(content, question) {
  if (content.alt)
    return [Object.assign(document.createElement("p"), { textContent: content.alt })];
  const isShort = !question || question.textContent.length < SHORT_QUESTION_LENGTH;
  const before = (question ?? content.closest(".cell")).previousElementSibling;
  const context = isShort && before?.matches("p:not(:has(img))") ? before.cloneNode(true) : "";
  context.classList?.add("lk-context");
  return [context, question?.cloneNode(true) ?? ""];
}

class Lecture {
  constructor(article, players) {
    this.slides = findSlides(article);
    this.players = players;
    this.dialog = appendElement(document.body, "dialog", { className: "lk-lecture", tabIndex: -1 });
    this.heading = appendElement(this.dialog, "h2", { id: "lk-slide-title" });
    this.dialog.setAttribute("aria-labelledby", this.heading.id);
    this.question = appendElement(this.dialog, "div", { className: "lk-question" });
    this.cover = appendElement(this.dialog, "button", {
      className: "lk-cover",
      textContent: "Show (S)",
      onclick: () => this.setCovered(false),
    });
    this.stage = appendElement(this.dialog, "div", { className: "lk-stage" });
    this.answer = appendElement(this.dialog, "div", { className: "lk-answer", role: "status" });
    const bar = appendElement(this.dialog, "nav");
    const addButton = (textContent, onclick) =>
      appendElement(bar, "button", { textContent, onclick });
    addButton("Back (←)", () => this.showSlide(this.index - 1));
    addButton("Next (→)", () => this.showSlide(this.index + 1));
    this.answerButton = addButton("Answer (A)", () => this.toggleAnswer());
    if (document.fullscreenEnabled) addButton("Full screen (F)", () => this.toggleFullScreen());
    addButton("Close (Esc)", () => this.dialog.close());
    this.counter = appendElement(bar, "span");
    bar.append(document.querySelector(".lk-credit a").cloneNode(true));
    bar.lastChild.textContent = "Scans: credits and licenses";

    this.dialog.onclose = () => this.dialog.open || this.onClose();
    addEventListener("keydown", (event) => this.isTopmost() && this.onKey(event), true);
    for (const type of ["resize", "load"]) {
      addEventListener(type, () => this.dialog.open && this.fitPanels());
    }
    // A new frame may have other panels, and the first is drawn after the slide has opened.
    new MutationObserver(() => this.fitPanels()).observe(this.stage, {
      subtree: true,
      attributeFilter: ["width", "height"],
    });
    const opener = Object.assign(document.createElement("button"), {
      className: "lk-open-lecture",
      textContent: "Lecture view",
      onclick: () => this.showSlide(0),
    });
    article.querySelector("h1").after(opener);
    const showSlideFromHash = () => {
      const match = location.hash.match(/^#slide-(\d+)$/);
      if (match) this.showSlide(match[1] - 1);
    };
    addEventListener("hashchange", showSlideFromHash);
    showSlideFromHash();
  }

  isTopmost() {
    return this.dialog.open && !document.querySelector(".lk-zoom[open]");
  }

  showSlide(requestedIndex) {
    const index = Math.min(Math.max(requestedIndex, 0), this.slides.length - 1);
    if (this.dialog.open && index === this.index) return;
    this.restoreContent();
    this.index = index;
    const { heading, question, content, answer } = this.slides[this.index];
    this.heading.textContent = heading;
    this.question.replaceChildren(...createCaption(content, question));
    this.answer.replaceChildren();
    this.answerButton.disabled = !answer;
    this.counter.textContent = `${this.index + 1} of ${this.slides.length}`;
    this.placeholder = document.createElement("span"); // the explorer itself moves to the dialog
    content.replaceWith(this.placeholder);
    this.stage.replaceChildren(content);
    if (!this.dialog.open) this.dialog.showModal();
    history.replaceState(null, "", `#slide-${this.index + 1}`);
    this.players.get(content)?.setLectureMode(true);
    this.setCovered(Boolean(question));
  }

  // The explorer, table or figure under a question may show its answer.
  setCovered(isCovered) {
    this.stage.hidden = isCovered;
    this.cover.hidden = !isCovered;
    this.dialog.focus();
    this.fitPanels();
  }

  // Makes the panels as large as the screen allows.
  fitPanels() {
    for (let side = innerHeight; side > 200; side *= 0.96) {
      this.stage.style.setProperty("--lk-side", `${side}px`);
      if (this.dialog.scrollHeight <= this.dialog.clientHeight) break;
    }
  }

  toggleAnswer() {
    const [, ...parts] = this.slides[this.index].answer?.children ?? [];
    const report =
      this.placeholder.closest(".cell_output")?.querySelectorAll("div:has(> table)") ?? [];
    const visible = this.answer.children.length || !parts.length ? [] : [...report, ...parts];
    this.answer.replaceChildren(...visible.map((part) => part.cloneNode(true)));
    if (visible.length && this.stage.hidden) this.setCovered(false);
    else this.fitPanels();
  }

  async toggleFullScreen() {
    if (document.fullscreenElement) return document.exitFullscreen();
    await document.documentElement.requestFullscreen();
    this.dialog.close(); // the page is now above the dialog in the top layer, so reopen it
    this.dialog.showModal();
    this.dialog.focus();
  }

  onKey(event) {
    const isControlFocused = event.target.matches("input[type=range], select, canvas");
    const slideOffsets = { PageDown: 1, n: 1, PageUp: -1, p: -1 };
    if (!isControlFocused) Object.assign(slideOffsets, { ArrowRight: 1, ArrowLeft: -1 });
    if (event.target === this.dialog) slideOffsets[" "] = 1;
    const key = event.key.length === 1 ? event.key.toLowerCase() : event.key;
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    if (key in slideOffsets) this.showSlide(this.index + slideOffsets[key]);
    else if (key === "s") this.setCovered(!this.stage.hidden);
    else if (key === "Enter" && event.target === this.dialog) this.setCovered(false);
    else if (key === "a") this.toggleAnswer();
    else if (key === "f") this.toggleFullScreen();
    else return;
    event.preventDefault();
  }

  restoreContent() {
    if (!this.placeholder) return;
    const { content } = this.slides[this.index];
    this.placeholder.replaceWith(content);
    this.players.get(content)?.setLectureMode(false);
    this.placeholder = null;
  }

  onClose() {
    this.restoreContent();
    history.replaceState(null, "", location.pathname + location.search);
    if (document.fullscreenElement) document.exitFullscreen();
    const { content } = this.slides[this.index];
    if (!content.hasAttribute("tabindex")) content.tabIndex = -1;
    content.focus({ preventScroll: true });
    content.scrollIntoView({ block: "center", behavior: "instant" });
  }
}
