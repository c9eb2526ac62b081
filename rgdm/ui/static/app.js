// The browser's half of `panel.py`, and the interactions that need no server.
window.rgdm = (() => {
  const TYPING_DEBOUNCE_MS = 120;
  const DEBOUNCE_MS = 25; // merges the listeners of one event into one request
  const SERVER_POLL_INTERVAL_MS = 3000;
  const RESTART_NOTICE =
    "The server was restarted. It no longer has the photos or the gallery that you uploaded.";
  const FAILURE_MESSAGE = "The request did not reach the server, or was refused. Try again.";
  const panels = new Map();
  let lockedElements = [];

  // Session storage survives a reload. Embedded pages can be denied access to it.
  const storage = {};
  try {
    Object.assign(storage, JSON.parse(sessionStorage.getItem("rgdm")));
  } catch {}

  function updateStorage(entries) {
    const isChanged = Object.entries(entries).some(([key, value]) => storage[key] !== value);
    Object.assign(storage, entries);
    try {
      sessionStorage.setItem("rgdm", JSON.stringify(storage));
    } catch {}
    return isChanged;
  }
  updateStorage({ token: storage.token ?? crypto.getRandomValues(new Uint32Array(4)).join("-") });

  function registerPanel(configuration, { element, trigger, props, watch }) {
    const panel = { ...configuration, element, trigger, revision: 0, parameters: {} };
    panels.set(panel.name, panel);
    element.querySelector("button").addEventListener("click", () => request(panel.name, "stop"));
    watch("value", () => handleResponse(panel, props.value));
    showStatus(panel, props.value);
    if (panel.runsOnLoad) request(panel.name, "run");
  }

  function request(name, action, parameters = {}, isIncremental = false) {
    const panel = panels.get(name);
    if (!panel) return; // its tab has never been opened
    Object.assign(panel.parameters, parameters);
    if (action === "restart") action = panel.isBusy && panel.action === "run" ? "run" : "clear";
    if (action === "clear" && !panel.isBusy && panel.state === "empty") return;
    if (action === "clear" && !panel.isBusy && !panel.hasOutputs && !getDependents(panel).length) {
      return showStatus(panel, { state: "empty", message: "" });
    }
    Object.assign(panel, { action, isIncremental, revision: panel.revision + 1, isBusy: true });
    showStatus(panel, { state: "busy", message: "" });
    panel.trigger("clear");
    scheduleRequest(panel);
    for (const { name, isStoppable, upstreamAction } of getDependents(panel)) {
      if (isIncremental && upstreamAction === "run") continue;
      request(name, action === "stop" && isStoppable ? "clear" : upstreamAction);
    }
  }

  function scheduleRequest(panel) {
    clearTimeout(panel.timer);
    const isTyping = document.activeElement?.matches("[type=number], [type=range], textarea");
    panel.timer = setTimeout(() => {
      updateStopButton(panel);
      // A blocked panel still cancels its superseded job, which could occupy the worker.
      if (isBlocked(panel) && panel.action === "run") {
        if (panel.isInFlight) sendRequest(panel, "clear", panel.revision++);
      } else if (panel.isBusy && panel.sentRevision !== panel.revision) {
        sendRequest(panel, panel.action, panel.revision);
      }
    }, isTyping ? TYPING_DEBOUNCE_MS : DEBOUNCE_MS);
  }

  function sendRequest(panel, action, revision) {
    Object.assign(panel, { sentRevision: revision, isInFlight: action === "run" });
    panel.trigger("submit", { action, revision, parameters: panel.parameters, storage });
  }

  function handleResponse(panel, status) {
    if (status.revision === 0) return;
    const isStorageChanged = updateStorage(status.storage);
    if (status.revision === panel.revision) {
      finishRequest(panel, status);
    } else if (panel.isBusy) {
      setTimeout(() => panel.isBusy && panel.trigger("clear")); // a late result set the downloads
    } else {
      request(panel.name, panel.action); // the network reordered two responses
    }
    if (isStorageChanged && !panel.runsOnLoad) {
      for (const other of panels.values()) {
        if (other.runsOnLoad && !other.isBusy) request(other.name, "run");
      }
    }
  }

  function handleFailure(name) {
    finishRequest(panels.get(name), { state: "failure", message: FAILURE_MESSAGE });
    checkServer();
  }

  function finishRequest(panel, status) {
    Object.assign(panel, { isBusy: false, isInFlight: false });
    delete panel.parameters.touchUp; // the server's draft now has these strokes, or refused them
    showStatus(panel, status);
    if (status.download) saveFile(status.download);
    for (const dependent of getDependents(panel)) {
      dependent.parameters.upstream = status.context ?? null;
      scheduleRequest(dependent);
    }
    const { revealedSelector } = panel;
    panel.revealedSelector = null;
    // The result's images set the final layout once they have loaded.
    if (revealedSelector) panel.revealTimer = setTimeout(scrollIntoView, 300, revealedSelector);
  }

  function saveFile({ url, name }) {
    Object.assign(document.createElement("a"), { href: url, download: name }).click();
  }

  function isBlocked(panel) {
    return panel.upstreamNames.some((name) => panels.get(name)?.isBusy);
  }

  function updateStopButton(panel) {
    const isShown = panel.isStoppable && panel.isBusy && !isBlocked(panel);
    panel.element.querySelector("button").hidden = !isShown;
  }

  function getDependents(panel) {
    return [...panels.values()].filter((other) => other.upstreamNames.includes(panel.name));
  }

  function showStatus(panel, { state, message }) {
    panel.state = state;
    const block = panel.element.closest(".panel-status[id$=-status]");
    block.dataset.state = state;
    block.toggleAttribute("data-has-message", Boolean(message));
    panel.element.querySelector("p").textContent = message;
    updateStopButton(panel);

    const staleSelectors = [...panels.values()].flatMap(({ name, isBusy, isIncremental, state }) => [
      ...((isBusy && !isIncremental) || state === "failure" ? [`.output-${name}`] : []),
      ...(isBusy ? [`.control-${name}`] : []),
    ]);
    for (const element of lockedElements) element.inert = false;
    lockedElements = staleSelectors.flatMap((selector) => [...document.querySelectorAll(selector)]);
    for (const element of lockedElements) element.inert = true;
  }

  function reveal(name, selector) {
    // The delay lets a tab switch and the panel's request happen first.
    setTimeout(() => {
      scrollIntoView(selector);
      const panel = panels.get(name);
      if (panel?.isBusy) panel.revealedSelector = selector;
    }, 50);
  }

  function scrollIntoView(selector) {
    const element = document.querySelector(selector);
    const { top } = element.getBoundingClientRect();
    if (top < 0 || top > innerHeight / 2) element.scrollIntoView({ behavior: "smooth" });
  }

  function cancelReveal() {
    for (const panel of panels.values()) {
      panel.revealedSelector = null;
      clearTimeout(panel.revealTimer);
    }
  }

  for (const type of ["wheel", "touchmove", "pointerdown", "keydown"]) {
    addEventListener(type, cancelReveal, { capture: true, passive: true });
  }

  /** Return a click's position in photo pixels, or null outside of an annotated image. */
  function getPhotoPoint(event, target = event.target) {
    const group = target.closest(".annotated")?.querySelector("svg > g");
    if (!group) return null;
    const toPhoto = group.getScreenCTM().inverse();
    const { x, y } = new DOMPoint(event.clientX, event.clientY).matrixTransform(toPhoto);
    return [x, y];
  }

  function moveEyeTarget(event) {
    const point = getPhotoPoint(event);
    if (!point) return;
    const markers = event.target.closest(".annotated").querySelectorAll("circle");
    const eyes = [...markers].map(({ cx, cy }) => [cx.baseVal.value, cy.baseVal.value]);
    const [first, second] = eyes.map(([x, y]) => Math.hypot(x - point[0], y - point[1]));
    request("ablation", "run", { eyes: eyes.with(first <= second ? 0 : 1, point) });
  }

  function addSamPoint(event) {
    const point = getPhotoPoint(event);
    if (!point) return;
    const label = document.querySelector("#sam-click-label input:checked").value;
    const clicks = panels.get("sam").parameters.clicks ?? {};
    request("sam", "run", { clicks: { ...clicks, [label]: [...(clicks[label] ?? []), point] } });
  }

  /** Handle the brush and the buttons of the editor that `touch_up_editor.py` renders. */
  function registerTouchUpEditor(panelName, { element, watch }) {
    const SVG_NAMESPACE = "http://www.w3.org/2000/svg";
    const getEditor = () => element.querySelector(".touch-up");
    const getSizeInput = () => element.querySelector("[type=range]");
    let brushSize = null; // in thousandths of the view's width
    let activeStroke = null;
    let cursor = null;

    const getShownState = () => JSON.parse(getEditor().dataset.state);
    function getRequestedState() {
      const [shown, pending] = [getShownState(), panels.get(panelName).parameters.touchUp];
      return pending?.draftId === shown.draftId ? pending : shown;
    }

    function requestState(changes) {
      request(panelName, "run", { touchUp: { ...getRequestedState(), ...changes } }, true);
      draw();
    }

    function getRadius() {
      return (getSizeInput().value * element.querySelector("svg").viewBox.baseVal.width) / 2000;
    }

    function createShape(tag, attributes) {
      const shape = document.createElementNS(SVG_NAMESPACE, tag);
      for (const [key, value] of Object.entries(attributes)) shape.setAttribute(key, value);
      return shape;
    }

    /** Draw the cursor, and the strokes that the image does not show yet. */
    function draw() {
      if (!getEditor()) return;
      const { strokes } = getRequestedState();
      const pendingStrokes = [...strokes.slice(getShownState().strokes.length), activeStroke];
      const shapes = pendingStrokes.filter(Boolean).map(({ points, radius }) =>
        createShape("path", { d: `M${points[0]}L${points.join(" ")}`, "stroke-width": 2 * radius }),
      );
      if (cursor) shapes.push(createShape("circle", { cx: cursor[0], cy: cursor[1], r: getRadius() }));
      element.querySelector("svg > g").replaceChildren(...shapes);
      element.querySelector("[data-undo]").disabled = !strokes.length;
    }

    watch("value", () => {
      if (!getEditor()) activeStroke = null;
      else if (brushSize) getSizeInput().value = brushSize;
      setTimeout(draw);
    });
    element.addEventListener("input", () => (brushSize = getSizeInput().value));
    element.addEventListener("click", ({ target }) => {
      if (target.matches("[data-undo]")) {
        requestState({ strokes: getRequestedState().strokes.slice(0, -1) });
      } else if (target.matches("[data-face-index]")) {
        requestState({ faceIndex: JSON.parse(target.dataset.faceIndex) });
      } else if (target.matches("[data-close]")) {
        request(panelName, "run", { draftId: null }, true);
      }
    });
    element.addEventListener("pointerdown", (event) => {
      const point = getPhotoPoint(event);
      if (!point || event.button !== 0 || !event.isPrimary) return;
      event.preventDefault();
      element.setPointerCapture(event.pointerId); // the view is replaced when a result arrives
      activeStroke = { radius: getRadius(), points: [point] };
      draw();
    });
    element.addEventListener("pointermove", (event) => {
      if (!event.isPrimary) return;
      const view = activeStroke ? element.querySelector(".annotated") : event.target;
      const point = view && getPhotoPoint(event, view);
      cursor = event.pointerType === "touch" ? null : point;
      if (activeStroke && point) {
        const [x, y] = activeStroke.points.at(-1);
        const isFar = Math.hypot(point[0] - x, point[1] - y) > activeStroke.radius / 4;
        if (isFar) activeStroke.points.push(point);
      }
      draw();
    });
    for (const type of ["pointerup", "pointercancel", "pointerleave"]) {
      element.addEventListener(type, (event) => {
        if (!event.isPrimary) return;
        const stroke = type === "pointerup" && activeStroke;
        activeStroke = cursor = null;
        if (stroke) requestState({ strokes: [...getRequestedState().strokes, stroke] });
        else draw();
      });
    }
  }

  function openShootPhoto(event) {
    const draftId = event.target.closest("[data-draft-id]")?.dataset.draftId;
    if (!draftId) return;
    request("review", "run", { draftId }, true);
    panels.get("review").revealedSelector = "#review-editor";
  }

  function selectVariation(event) {
    const seed = event.target.closest("[data-seed]")?.dataset.seed;
    if (seed === undefined) return;
    const input = document.querySelector("#removal-seed input");
    input.value = seed;
    input.dispatchEvent(new Event("input", { bubbles: true }));
  }

  function getNextSeed(seed, maxSeed) {
    const buttons = document.querySelectorAll("#removal-variations [data-seed]");
    const usedSeeds = new Set([...buttons].map((button) => Number(button.dataset.seed)));
    let nextSeed = Math.max(Math.floor(seed ?? 0), -1);
    do nextSeed = (nextSeed + 1) % (maxSeed + 1);
    while (usedSeeds.has(nextSeed));
    return nextSeed;
  }

  /** Show a preview in place of a photo input's image, unless the photo has changed since. */
  function showPreview(elementId, preview) {
    const image = document.querySelector(`#${elementId} .image-frame img`);
    if (preview && image?.src.includes(preview.uploadId)) image.src = preview.url;
  }

  // After a restart every path on the page is invalid, so the page reloads and explains why.
  async function checkServer() {
    const { root, api_prefix: apiPrefix, app_id: appId } = window.gradio_config;
    const response = await fetch(`${root}${apiPrefix}/app_id`).catch(() => null);
    if (response?.ok && (await response.json()).app_id !== appId) location.reload();
  }

  // Gradio's client can close its event stream just after a request has joined the queue, and
  // then never sees the response. Any later request reopens the stream.
  function keepStreamOpen(sendPing) {
    const isAwaitingResponse = (panel) => panel.isBusy && panel.sentRevision === panel.revision;
    const pingIfWaiting = () => [...panels.values()].some(isAwaitingResponse) && sendPing();
    setInterval(pingIfWaiting, SERVER_POLL_INTERVAL_MS);
  }

  /** Return the restart notice, if any, and an update that selects the previous tab. */
  function restorePage() {
    const { app_id: appId } = window.gradio_config;
    const isRestarted = storage.appId !== undefined && storage.appId !== appId;
    updateStorage({ appId });
    addEventListener("pagehide", () => {
      const tab = document.querySelector("[role=tab][aria-selected=true]");
      updateStorage({ tabId: tab?.dataset.tabId });
    });
    setInterval(() => document.hidden || checkServer(), SERVER_POLL_INTERVAL_MS);
    const notice = isRestarted ? `<p role="alert">${RESTART_NOTICE}</p>` : "";
    return [notice, { __type__: "update", selected: storage.tabId ?? "removal" }];
  }

  // Gradio's inputs accept only what the browser calls an image, which often excludes HEIC.
  const getDeclaredType = Object.getOwnPropertyDescriptor(Blob.prototype, "type").get;
  Object.defineProperty(File.prototype, "type", {
    get() {
      return getDeclaredType.call(this) || "image/unknown";
    },
  });
  const extendAcceptedTypes = ({ target }) => {
    if (target.accept === "image/*") target.accept += ",.heic,.heif,.pgm";
  };
  document.addEventListener("click", extendAcceptedTypes, true);

  return {
    addSamPoint,
    getNextSeed,
    handleFailure,
    keepStreamOpen,
    moveEyeTarget,
    openShootPhoto,
    registerPanel,
    registerTouchUpEditor,
    request,
    restorePage,
    reveal,
    selectVariation,
    showPreview,
  };
})();
