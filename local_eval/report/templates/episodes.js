// The episode table. Only the current page's rows are in the DOM, and names are inserted only as text nodes.
"use strict";
const PAGE_SIZE = 25;
const DEFAULT_DECIMAL_COUNT = 2;
const DECIMAL_COUNTS = { steps: 0, collisions: 0, shortest_path: 1, path_length: 1 };
// A marker's radius, as a fraction of the displayed height of the map.
const THUMBNAIL_MARKER_SCALE = 0.05;
const DIALOG_MARKER_SCALE = 0.018;
const MAP_HEIGHT_TO_WIDTH = 0.7;

const getElement = (selector) => document.querySelector(selector);
const { unitsPerMeter, floorPlans, episodes } = JSON.parse(getElement("#data").textContent);
const columnHeaders = [...document.querySelectorAll("th[data-key]")];
const collator = new Intl.Collator("en", { numeric: true });
let sortedEpisodes = episodes;
let pageStartIndex = 0;

function populateElement(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

function createHtml(tag, attributes, ...children) {
  return populateElement(document.createElement(tag), attributes, children);
}

function createSvg(tag, attributes, ...children) {
  return populateElement(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

// A goal is a numbered circle. A distractor has goalNumber 0, and is a diamond.
function renderMarker([x, y, goalNumber, color, textColor], radius) {
  const style = { class: "marker", fill: color };
  if (goalNumber) {
    return [
      createSvg("circle", { ...style, cx: x, cy: y, r: radius }),
      createSvg("text", { x, y, fill: textColor, "font-size": 1.4 * radius }, goalNumber),
    ];
  }
  const offset = 0.8 * radius;
  const points = [x - offset, y, x, y - offset, x + offset, y, x, y + offset];
  return [createSvg("polygon", { ...style, points })];
}

function renderFloor(floor, viewBox, radius) {
  const [floorPlanIndex, shortestPath, agentPath, markers, start, end, estimatedPath] = floor;
  const [title, boundary] = floorPlans[floorPlanIndex];
  const shapes = [
    createSvg("path", { class: "floor", d: boundary }),
    createSvg("path", { class: "shortest-path", d: shortestPath }),
    createSvg("path", { class: "agent-path", d: agentPath }),
  ];
  if (estimatedPath) shapes.push(createSvg("path", { class: "estimated-path", d: estimatedPath }));
  if (start) {
    const [x, y] = start;
    shapes.push(createSvg("rect", { x: x - radius / 2, y: y - radius / 2, width: radius, height: radius }));
  }
  shapes.push(...markers.flatMap((marker) => renderMarker(marker, radius)));
  if (end) {
    const cross = `M${end}m${-radius / 2} ${-radius / 2}l${radius} ${radius}m0 ${-radius}l${-radius} ${radius}`;
    shapes.push(createSvg("path", { class: "final-position", d: cross }));
  }
  const image = createSvg("svg", { viewBox: viewBox.join(" ") }, ...shapes);
  return createHtml("div", {}, image, title && createHtml("small", {}, title));
}

// Return one element for each floor, from the highest to the lowest.
function renderMap({ viewBox, floors }, markerScale) {
  const [, , width, height] = viewBox;
  const radius = Math.max(width * MAP_HEIGHT_TO_WIDTH, height) * markerScale;
  return floors.map((floor) => renderFloor(floor, viewBox, radius)).reverse();
}

function showMapDialog(episode) {
  const size = episode.viewBox.slice(2).map((length) => (length / unitsPerMeter).toFixed(0)).join(" × ");
  getElement("dialog p").textContent = `Episode ${episode.id} of ${episode.scene}: ${episode.outcome}. ${size} m.`;
  getElement("dialog .map").replaceChildren(...renderMap(episode, DIALOG_MARKER_SCALE));
  getElement("dialog").showModal();
}

function renderCell(key, value) {
  if (typeof value !== "number") return createHtml("td", { class: "name" }, value);
  return createHtml("td", { class: "number" }, value.toFixed(DECIMAL_COUNTS[key] ?? DEFAULT_DECIMAL_COUNT));
}

function renderRow(episode) {
  const thumbnails = renderMap(episode, THUMBNAIL_MARKER_SCALE);
  const mapButton = createHtml("button", { class: "map", "aria-label": "Enlarge the map" }, ...thumbnails);
  mapButton.onclick = () => showMapDialog(episode);
  const cells = columnHeaders.map(({ dataset: { key } }) => renderCell(key, episode[key]));

  const idCell = cells[0];
  idCell.append(createHtml("small", {}, `index ${episode.index}`));
  if (episode.video) idCell.append(createHtml("a", { href: episode.video }, "video"));

  const fileNameIndex = episode.scene.lastIndexOf("/") + 1;
  const sceneDirectory = createHtml("small", {}, episode.scene.slice(0, fileNameIndex));
  cells.at(-1).replaceChildren(sceneDirectory, episode.scene.slice(fileNameIndex));
  return createHtml("tr", {}, createHtml("td", {}, mapButton), ...cells);
}

function filterEpisodes() {
  const filter = getElement("#filter").value;
  const query = getElement("#search").value.toLowerCase();
  return sortedEpisodes.filter((episode) => {
    const matchesFilter = filter === "video" ? episode.video : !filter || episode.outcome === filter;
    return matchesFilter && [episode.id, episode.scene].some((name) => name.toLowerCase().includes(query));
  });
}

function showPage(startIndex) {
  pageStartIndex = startIndex;
  const matches = filterEpisodes();
  const page = matches.slice(startIndex, startIndex + PAGE_SIZE);
  const range = `${startIndex + 1} to ${startIndex + page.length} of ${matches.length}`;
  getElement("#episodes tbody").replaceChildren(...page.map(renderRow));
  getElement("#page-range").textContent = page.length ? range : "none";
  getElement("#previous").disabled = startIndex === 0;
  getElement("#next").disabled = startIndex + PAGE_SIZE >= matches.length;
}

function sortByColumn(header) {
  const { key } = header.dataset;
  const sign = header.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  for (const otherHeader of columnHeaders) otherHeader.removeAttribute("aria-sort");
  header.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  const compareValues = typeof episodes[0][key] === "number" ? (a, b) => a - b : collator.compare;
  sortedEpisodes = [...episodes].sort((a, b) => sign * compareValues(a[key], b[key]));
  showPage(0);
}

for (const header of columnHeaders) header.onclick = () => sortByColumn(header);
getElement("#filter").onchange = () => showPage(0);
getElement("#search").oninput = () => showPage(0);
getElement("#previous").onclick = () => showPage(pageStartIndex - PAGE_SIZE);
getElement("#next").onclick = () => showPage(pageStartIndex + PAGE_SIZE);
getElement("dialog").onclick = () => getElement("dialog").close();
showPage(0);
