// The libraries in vendor/, which the page loads first.
declare const preact: typeof import("preact");
declare const htm: { bind(make: unknown): (strings: TemplateStringsArray, ...values: unknown[]) => View };
declare const Chart: typeof import("chart.js").Chart;

type View = import("preact").ComponentChildren;

/** A thumbnail, with the size of the file that it was made from. */
interface Picture {
  src: string;
  width: number;
  height: number;
  bytes: number;
  aspect: number;
}

/** A place among the page's pictures. Null, or a place past their end, means that there is no picture. */
type Place = number | null | undefined;

interface Figure {
  id: string;
  picture: Place;
}

/** An image or a whole scan: what `export` acts on. report/units.py describes the fields. */
interface Unit {
  id: string;
  tags: string[];
  row?: number;
  reason?: string;
  defect?: string;
  leads?: boolean;
  region?: number[];
  heat?: string;
  p?: number;
  beats_all?: boolean;
  score?: number;
  group?: number;
  error?: string;
  cause?: string;
  earlier?: string;
  label?: string;
  suggested?: string;
  columns: (string | null)[];
  relation?: "nearest" | "copy" | "leak";
  beside?: string;
  worst?: number;
  changes?: number[];
  /** The rows that are most like it, the nearest first. */
  alike?: number[];
  images: Place[];
  beside_images: Place[];
  slices?: string[];
}

interface Group {
  group: number;
  size: number;
}

/** One cause. report/changes.py makes these. */
interface Change {
  texts: string[];
  condition: string | null;
  group: Group | null;
  how_odd: string | null;
  sources: { column: string; value: string; share: number }[];
  after: Figure[];
  before: Figure[];
}

interface Scores {
  edges: number[];
  cutoff: number | null;
  batch: number[];
  trusted?: number[];
}

interface Breakdown {
  column: string;
  values: number;
  rows: { value: string | null; bound?: number; counts: Record<string, number> }[];
}

/** All that the page is given. report/page.py makes it. */
interface Data {
  command: "audit" | "inspect" | "fit";
  run: string;
  things: "images" | "scans";
  units: Unit[];
  /** For each tag, how many of all the run's units have it. The page may list fewer. */
  totals: Record<string, number>;
  pictures: Picture[];
  columns: string[];
  label_column: string;
  class_names: string[];
  causes: { cause: string; text: string; count: number }[];
  spots: (Figure & { x: number; y: number; row: number | null })[];
  /** A pattern for the cells that a spreadsheet would take for formulas. */
  risky: string;
  scores?: Scores | null;
  // Of an audit.
  model?: string;
  created?: string;
  alpha?: number;
  is_sample?: boolean;
  can_export?: boolean;
  changes?: Change[];
  breakdown?: Breakdown | null;
  // Of an inspection.
  drops_oddest?: boolean;
  confused?: { classes: string[]; count: number }[];
  examples?: { label: string; images: Figure[] }[];
}

/** `keep` and `drop` swap two copies. They say nothing of whether the picture is good, so `fit` passes over them. */
type Verdict = "accept" | "reject" | "keep" | "drop" | "";

interface Choice {
  verdict?: Verdict;
  label?: string;
}

/** One thing that the reviewer has done. Units are named by their keys. */
type Action =
  | { kind: "decide"; keys: string[]; verdict: Verdict }
  | { kind: "label"; labels: [key: string, label: string][] }
  | { kind: "swap"; key: string }
  | { kind: "group"; group: number; choice: Choice }
  | { kind: "clear" };

/** What the actions leave standing. Labels and swaps are by the file that the run kept of a picture. */
interface Chosen {
  verdicts: Map<Unit, Verdict>;
  labels: Map<Unit, string>;
  swaps: Map<Unit, Unit>;
  ofGroups: Map<number, Choice>;
}

interface Fate extends Required<Choice> {
  isKept: boolean;
}

interface Outcome {
  /** By the units' keys. */
  fates: Map<string, Fate>;
  ofGroups: Map<number, Choice>;
  counts: Record<"accept" | "reject" | "keep" | "drop" | "labels" | "kept", number>;
}

/** What the list shows. Each field that is there narrows it. */
interface Filter {
  tag: string;
  group?: number;
  change?: number;
  /** The key of a unit. The list then has only so many of those `most` like it. */
  like?: string;
  most?: number;
  reason?: string;
  label?: string;
  cause?: string;
  pair?: string[];
  column?: number;
  value?: string | null;
  chosen?: string;
  search?: string;
  ids?: string[];
  order?: string;
}

interface State {
  actions: Action[];
  outcome: Outcome;
  filter: Filter;
  /** How many cards are drawn. */
  drawn: number;
  /** The place of the card that the Tab key reaches. */
  current: number;
  viewing: { units: Unit[]; place: number; slice?: number; isOfList: boolean } | null;
  /** A label that is being typed. `isAsked` once the reviewer has been told that it is a new class. */
  draft: { what: string; text: string; isAsked: boolean } | null;
  /** Whether the viewer shows a picture without its heat map. */
  hidesWhere: boolean;
  /** What was done last, in words. */
  news: string;
}
