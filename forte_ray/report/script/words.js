// The page's words for lists, reasons and numbers.

import { data } from "./model.js";

/** @param {number} count */
export const number = (count) => count.toLocaleString("en");

/** @param {number} count @param {string} plural */
export const nounFor = (count, plural) => (count === 1 ? plural.replace(/ies$/, "y").replace(/s$/, "") : plural);

/** @param {number} count @param {string} [plural] */
export const countOf = (count, plural = data.things) => `${number(count)} ${nounFor(count, plural)}`;

/** @param {number} share */
export const asPercent = (share) => `${Number((100 * share).toPrecision(share < 0.9 ? 2 : 4))}%`;

/** @param {number} bytes */
export const asBytes = (bytes) =>
  bytes < 10_000 ? `${number(bytes)} bytes` : `${number(Math.round(bytes / 1000))} kB`;

/** The folder that holds all listed units. What follows it, such as `train/cat/`, tells them apart. */
const sharedFolder = data.units.reduce(
  (folder, { id }) => {
    while (!id.startsWith(folder)) folder = folder.replace(/[^/]*\/$/, "");
    return folder;
  },
  data.units[0]?.id.replace(/[^/]*$/, "") ?? "",
);

/** Return an id without the folders that say nothing. @param {string} id */
export function shortName(id) {
  const name =
    sharedFolder && id.startsWith(sharedFolder) ? id.slice(sharedFolder.length) : id.split("/").slice(-3).join("/");
  return name.length > 70 ? `${name.slice(0, 24)}…${name.slice(-45)}` : name;
}

const otherThings = `${data.command === "audit" ? "the trusted" : "the other"} ${data.things}`;

/** @param {string} advice */
const forScans = (advice) => (data.things === "scans" ? ` ${advice}` : "");

const areToRepeat = data.command === "audit" && data.things === "scans";

/** The title and the meaning of each list, in the order in which they are offered.
 * @type {Record<string, [string, string]>} */
export const LISTS = {
  dropped: areToRepeat ? ["To repeat", "not kept, after your choices"] : ["Not kept", "left out of an export"],
  kept: ["Kept", "an export holds these"],
  flagged: ["Odd", `odder than ${asPercent(1 - (data.alpha ?? 0))} of trusted ${data.things}`],
  oddest: ["Odd", `least like ${otherThings}`],
  labels: ["Doubtful labels", "more like another class"],
  leaks: ["Leaks", "also in a held-out set, or much like an image there"],
  copies: ["Copies", "the same as a better file, or a part of one"],
  conflicts: ["With two labels", "one picture in files whose labels differ"],
  seen: ["Seen before", "kept by an earlier audit"],
  rule: ["Ruled out", "short of what you required"],
  failed: ["Unreadable", "these files failed"],
  all: ["All", "everything that was read"],
};

/** @type {Record<string, [string, string]>} */
const REASONS = {
  content: ["odd content", `What it shows is unlike ${otherThings}.`],
  appearance: [
    "odd look",
    data.things === "scans"
      ? `It looks unlike ${otherThings}. Look for a part that is missing or dark, for noise, and for stripes.`
      : `Its texture, sharpness or colour is unlike that of ${otherThings}.`,
  ],
  detail: ["odd spot", `A small part of it is unlike any part of ${otherThings}.`],
  blur: ["blurred", `It is less sharp than ${otherThings}.${forScans("Check the resolution, and for movement.")}`],
  noise: ["noisy", `It is noisier than ${otherThings}.${forScans("Check the coil and the averaging.")}`],
  ghosting: ["ghosting", "There is signal outside the body. Check whether the patient moved."],
  shading: ["uneven signal", "One side is dark or missing. Check the coil and the patient's position."],
  contrast: ["other contrast", `Its tissues stand out otherwise than in ${otherThings}. Check the sequence.`],
  learned: ["subtly new", "It is near the trusted images, but a classifier tells it from them."],
  rejected: ["like rejected ones", `It is like the ${data.things} that you rejected.`],
  short: ["too short", `It covers less depth than ${otherThings}. Check that none of the body is cut off.`],
  long: ["too long", `It covers more depth than ${otherThings}. Check the protocol.`],
  extent: ["odd field of view", `Its field of view differs from that of ${otherThings}. Check the protocol.`],
  spacing: ["odd voxels", `Its voxels are of another size than those of ${otherThings}.`],
  order: ["odd order", `Its slices are not in the order of ${otherThings}.`],
  oddest: ["odd slices", `Its slices are unlike those of ${otherThings}.`],
  copy: ["copy", "It repeats a better file, which is kept in its place."],
  seen: ["seen before", "An earlier audit of this history has kept the same picture."],
  rule: ["ruled out", "It fails a condition of --require."],
  conflict: ["two labels", "It repeats a file that has other labels. Both are kept."],
  crop: ["crop", "It seems to be a crop or a mirror image of another file. Both are kept."],
  leak: ["leak", data.things === "scans" ? "Its patient is in a held-out set." : "It is also in a held-out set."],
  may_leak: ["may be a leak", "It looks like a held-out image, but that isn't proved. It is kept."],
  label: ["doubtful label", "It looks like the images of another class."],
  failed: ["unreadable", "It can't be read."],
};

/** Return a reason, or a defect, in a word or two. @param {string} reason */
export const shortReason = (reason) => REASONS[reason]?.[0] ?? reason.replace("_", " ");

/** @param {string} reason */
export const longReason = (reason) => REASONS[reason]?.[1] ?? `It seems to have the defect ${shortReason(reason)}.`;

/** @type {Record<string, string>} */
const GROUPS = {
  content: "show something that the trusted images don't",
  appearance: "differ in texture, sharpness or colour",
  detail: "have a small odd spot",
  rejected: "are like the ones that you rejected",
  learned: "differ from the trusted images in a subtle way",
  blur: "are blurred",
  noise: "are noisy",
  dark: "are dark",
  washed_out: "are washed out",
  compression: "are heavily compressed",
  truncated: "are cut off",
  borders: "have borders",
  overlay: "have writing or a mark laid over them",
  blemish: "have a blemish",
  rotated: "are turned on their side",
};

/** Say what the images of a change have in common, the plainest first. @param {Change} change */
export function sentencesOf({ group, how_odd, texts }) {
  const isVague = ["content", "appearance", "learned"].includes(how_odd ?? "");
  if (!how_odd || (isVague && texts.length)) return texts;
  return [
    `${group ? `The images of group ${group.group}` : "Some odd images"} ${GROUPS[how_odd] ?? "are alike"}.`,
    ...texts,
  ];
}

/** @type {Record<Verdict, string>} */
export const VERDICTS = { accept: "Accepted", reject: "Rejected", keep: "Swapped in", drop: "Swapped out", "": "" };
