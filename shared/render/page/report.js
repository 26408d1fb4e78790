// Draws the timeline that a report carries.

import { timelinePanel } from "./timeline.js";

const panel = timelinePanel();
document.getElementById("main")?.append(panel.element);
panel.extend(JSON.parse(document.getElementById("chart")?.textContent ?? ""));
