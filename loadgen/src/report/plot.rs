//! Plots on a common time axis, in one page that needs no script and no other file.

use std::fmt::{self, Write};

use html_escape::encode_text;

const WIDTH: f64 = 1000.0;
const HEIGHT: f64 = 160.0;
const LEFT: f64 = 60.0;
const RIGHT: f64 = WIDTH - 20.0;
const TOP: f64 = 10.0;
const BOTTOM: f64 = HEIGHT - 24.0;
/// The style sheet has this many colours for lines.
const COLOURS: usize = 6;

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
        let title = encode_text(&self.title);
        let style = include_str!("page.css");
        write!(
            out,
            "<!doctype html><html lang=en><meta charset=utf-8><meta name=viewport content='width=device-width'>"
        )?;
        write!(out, "<title>{title}</title><style>{style}</style><h1>{title}</h1><dl>")?;
        for (name, value) in &self.facts {
            write!(out, "<div><dt>{}</dt><dd>{}</dd></div>", encode_text(name), encode_text(value))?;
        }
        write!(out, "</dl>")?;
        for note in &self.notes {
            write!(out, "<p>{}</p>", encode_text(note))?;
        }
        for panel in &self.panels {
            panel.write(out, self.seconds.max(1e-3))?;
        }
        Ok(())
    }
}

impl Panel {
    pub fn new(title: &str, scale: Scale, lines: impl IntoIterator<Item = Line>) -> Self {
        Self { title: title.into(), scale, lines: lines.into_iter().collect() }
    }

    fn write(&self, out: &mut String, seconds: f64) -> fmt::Result {
        write!(out, "<h2>{}", encode_text(&self.title))?;
        for (index, line) in self.lines.iter().enumerate() {
            write!(out, "<span class=c{}>━ {}</span>", index % COLOURS, encode_text(&line.name))?;
        }
        write!(out, "</h2><svg viewBox='0 0 {WIDTH} {HEIGHT}' role=img>")?;

        let axes = Axes { scale: self.scale, ticks: self.ticks(), seconds };
        axes.write_value_grid(out)?;
        axes.write_time_grid(out)?;
        // The last line is drawn first, so that the first lies on top.
        for (index, line) in self.lines.iter().enumerate().rev() {
            write!(out, "<path class=c{} d='", index % COLOURS)?;
            axes.write_path(out, line)?;
            write!(out, "'/>")?;
        }
        write!(out, "</svg>")
    }

    /// The values that get a grid line. There are at least two, and they enclose every value.
    fn ticks(&self) -> Vec<f64> {
        let points = self.lines.iter().flat_map(|line| &line.points);
        let values: Vec<_> = points.map(|(_, value)| *value).filter(|value| *value > 0.0).collect();
        let highest = values.iter().copied().reduce(f64::max).unwrap_or(1.0);
        if self.scale == Scale::Logarithmic {
            let lowest = values.iter().copied().fold(highest, f64::min);
            let first_power = lowest.log10().floor() as i32;
            let last_power = (highest.log10().ceil() as i32).max(first_power + 1);
            return (first_power..=last_power).map(|power| 10f64.powi(power)).collect();
        }
        let mut step = round_step(highest / 4.0);
        if self.scale == Scale::Count {
            step = step.max(1.0);
        }
        let steps = (highest / step).ceil() as u32;
        (0..=steps).map(|index| f64::from(index) * step).collect()
    }
}

/// Places a panel's times and values in its picture.
struct Axes {
    scale: Scale,
    ticks: Vec<f64>,
    seconds: f64,
}

impl Axes {
    fn x(&self, time: f64) -> f64 {
        LEFT + time / self.seconds * (RIGHT - LEFT)
    }

    fn y(&self, value: f64) -> f64 {
        let lowest = self.scaled(self.ticks[0]);
        let highest = self.scaled(self.ticks[self.ticks.len() - 1]);
        BOTTOM - (self.scaled(value) - lowest) / (highest - lowest) * (BOTTOM - TOP)
    }

    fn scaled(&self, value: f64) -> f64 {
        if self.scale == Scale::Logarithmic { value.max(self.ticks[0]).log10() } else { value }
    }

    fn write_value_grid(&self, out: &mut String) -> fmt::Result {
        for &tick in &self.ticks {
            let y = self.y(tick);
            write!(out, "<line x1={LEFT} x2={RIGHT} y1={y:.1} y2={y:.1} />")?;
            write!(out, "<text x={} y={:.1} text-anchor=end>{}</text>", LEFT - 8.0, y + 4.0, label(tick))?;
        }
        Ok(())
    }

    fn write_time_grid(&self, out: &mut String) -> fmt::Result {
        let large_units = [(86_400.0, "d"), (3600.0, "h"), (60.0, "min")];
        let (unit, name) = large_units.into_iter().find(|(unit, _)| self.seconds > unit * 4.0).unwrap_or((1.0, "s"));
        let step = round_step(self.seconds / unit / 10.0);
        for index in 0.. {
            let time = f64::from(index) * step;
            if time * unit > self.seconds {
                break;
            }
            let x = self.x(time * unit);
            write!(out, "<line x1={x:.1} x2={x:.1} y1={TOP} y2={BOTTOM} />")?;
            write!(out, "<text x={x:.1} y={} text-anchor=middle>{} {name}</text>", HEIGHT - 6.0, label(time))?;
        }
        Ok(())
    }

    fn write_path(&self, out: &mut String, line: &Line) -> fmt::Result {
        for unbroken in line.points.split(|(_, value)| value.is_nan()) {
            for (index, &(time, value)) in unbroken.iter().enumerate() {
                let x = self.x(time);
                let y = self.y(value);
                if index == 0 {
                    // A line of no length shows a lone point as a dot.
                    write!(out, "M{x:.1} {y:.1}h0")?;
                } else if self.scale == Scale::Count {
                    write!(out, "H{x:.1}V{y:.1}")?;
                } else {
                    write!(out, "L{x:.1} {y:.1}")?;
                }
            }
        }
        Ok(())
    }
}

/// Single precision hides the rounding error in a multiple of a step, as in 0.30000000000000004.
fn label(value: f64) -> f32 {
    value as f32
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
