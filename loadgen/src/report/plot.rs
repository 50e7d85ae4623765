//! Plots on a common time axis, in one page that needs no script and no other file.

use std::fmt::{self, Write};

use html_escape::encode_text;

const WIDTH: f64 = 1000.0;
const HEIGHT: f64 = 160.0;
const LEFT: f64 = 60.0;
const RIGHT: f64 = WIDTH - 20.0;
const TOP: f64 = 10.0;
const BOTTOM: f64 = HEIGHT - 24.0;

pub struct Page {
    pub title: String,
    pub facts: Vec<(String, String)>,
    pub notes: Vec<String>,
    pub seconds: f64,
    pub panels: Vec<Panel>,
}

pub struct Panel {
    title: String,
    scale: Scale,
    lines: Vec<Line>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Scale {
    Linear,
    Logarithmic,
    /// Whole numbers, drawn as steps.
    Count,
}

pub struct Line {
    name: String,
    /// Seconds and value. NaN leaves a gap.
    points: Vec<(f64, f64)>,
}

impl Line {
    pub fn new(name: &str, points: impl IntoIterator<Item = (f64, f64)>) -> Self {
        Self { name: name.into(), points: points.into_iter().collect() }
    }
}

impl Page {
    pub fn render(&self) -> String {
        let mut html = String::new();
        self.write(&mut html).expect("writing to a string cannot fail");
        html
    }

    fn write(&self, out: &mut String) -> fmt::Result {
        let (title, style) = (encode_text(&self.title), include_str!("page.css"));
        write!(
            out,
            "<!doctype html><html lang=en><meta charset=utf-8><meta name=viewport content='width=device-width'>"
        )?;
        write!(out, "<title>{title}</title><style>{style}</style><h1>{title}</h1><dl>")?;
        for (name, value) in &self.facts {
            write!(out, "<div><dt>{}</dt><dd>{}</dd></div>", encode_text(name), encode_text(value))?;
        }
        write!(out, "</dl>")?;
        self.notes.iter().try_for_each(|note| write!(out, "<p>{}</p>", encode_text(note)))?;
        self.panels.iter().try_for_each(|panel| panel.write(out, self.seconds.max(1e-3)))
    }
}

impl Panel {
    pub fn new(title: &str, scale: Scale, lines: impl IntoIterator<Item = Line>) -> Self {
        Self { title: title.into(), scale, lines: lines.into_iter().collect() }
    }

    fn write(&self, out: &mut String, seconds: f64) -> fmt::Result {
        write!(out, "<h2>{}", encode_text(&self.title))?;
        for (index, line) in self.lines.iter().enumerate() {
            write!(out, "<span class=c{}>━ {}</span>", index % 6, encode_text(&line.name))?;
        }
        write!(out, "</h2><svg viewBox='0 0 {WIDTH} {HEIGHT}' role=img>")?;

        let ticks = self.ticks();
        let position = |value: f64| if self.scale == Scale::Logarithmic { value.max(ticks[0]).log10() } else { value };
        let (lowest, highest) = (position(ticks[0]), position(ticks[ticks.len() - 1]));
        let y = |value| BOTTOM - (position(value) - lowest) / (highest - lowest) * (BOTTOM - TOP);
        let x = |time: f64| LEFT + time / seconds * (RIGHT - LEFT);
        for &tick in &ticks {
            let (y, label) = (y(tick), tick as f32);
            write!(
                out,
                "<line x1={LEFT} x2={RIGHT} y1={y:.1} y2={y:.1} /><text x={} y={:.1} text-anchor=end>{label}</text>",
                LEFT - 8.0,
                y + 4.0
            )?;
        }
        let (unit, name) = [(86_400.0, "d"), (3600.0, "h"), (60.0, "min")]
            .into_iter()
            .find(|(unit, _)| seconds > unit * 4.0)
            .unwrap_or((1.0, "s"));
        let step = round_step(seconds / unit / 10.0);
        for time in (0..).map(|index| f64::from(index) * step).take_while(|time| time * unit <= seconds) {
            let (x, label) = (x(time * unit), time as f32);
            write!(
                out,
                "<line x1={x:.1} x2={x:.1} y1={TOP} y2={BOTTOM} /><text x={x:.1} y={} text-anchor=middle>{label} {name}</text>",
                HEIGHT - 6.0
            )?;
        }

        // Last first, so that the first line lies on top.
        for (index, line) in self.lines.iter().enumerate().rev() {
            write!(out, "<path class=c{} d='", index % 6)?;
            for unbroken in line.points.split(|(_, value)| value.is_nan()) {
                for (nth, &(time, value)) in unbroken.iter().enumerate() {
                    let (x, y) = (x(time), y(value));
                    match (nth, self.scale) {
                        // A line of no length shows a lone point as a dot.
                        (0, _) => write!(out, "M{x:.1} {y:.1}h0"),
                        (_, Scale::Count) => write!(out, "H{x:.1}V{y:.1}"),
                        _ => write!(out, "L{x:.1} {y:.1}"),
                    }?;
                }
            }
            write!(out, "'/>")?;
        }
        write!(out, "</svg>")
    }

    /// At least two, enclosing every value.
    fn ticks(&self) -> Vec<f64> {
        let values =
            || self.lines.iter().flat_map(|line| &line.points).map(|(_, value)| *value).filter(|value| *value > 0.0);
        let highest = values().reduce(f64::max).unwrap_or(1.0);
        if self.scale == Scale::Logarithmic {
            let lowest = values().fold(highest, f64::min).log10().floor() as i32;
            return (lowest..=(highest.log10().ceil() as i32).max(lowest + 1)).map(|power| 10f64.powi(power)).collect();
        }
        let step = round_step(highest / 4.0).max(if self.scale == Scale::Count { 1.0 } else { 0.0 });
        (0..=(highest / step).ceil() as u32).map(|index| f64::from(index) * step).collect()
    }
}

/// The first of 1, 2 or 5 times a power of ten that is at least `step`.
fn round_step(step: f64) -> f64 {
    let power = 10f64.powf(step.log10().floor());
    [1.0, 2.0, 5.0].into_iter().map(|digit| digit * power).find(|round| *round >= step).unwrap_or(10.0 * power)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_stays_text_and_gaps_stay_gaps() {
        let line = Line::new("<i>", [(0.0, 1.0), (1.0, f64::NAN), (2.0, 10.0)]);
        let panels = vec![Panel::new("<b>", Scale::Logarithmic, [line]), Panel::new("empty", Scale::Linear, [])];
        let html = Page {
            title: "</title><script>".into(),
            facts: Vec::new(),
            notes: vec!["<u>".into()],
            seconds: 2.0,
            panels,
        }
        .render();
        assert!(["<script", "<i>", "<b>", "<u>", "NaN"].iter().all(|text| !html.contains(text)), "{html}");
        assert!(html.contains("d='M60.0 136.0h0M980.0 10.0h0'"), "{html}");
    }
}
