//! Plots of tensors, as SVG.

use std::fs;
use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result};
use gradstack::Tensor;
use plotters::coord::Shift;
use plotters::data::float::FloatPrettyPrinter;
use plotters::prelude::*;

/// The first colour.
pub const BLUE: RGBColor = RGBColor(0, 114, 178);
/// The second colour, which colour-blind readers can tell from the first.
pub const ORANGE: RGBColor = RGBColor(213, 94, 0);
/// For what is in the background.
pub const GREY: RGBColor = RGBColor(110, 110, 110);

const HEIGHT: u32 = 380;
const WIDTH: u32 = 900;
const FONT: (&str, u32) = ("sans-serif", 17);

type Area<'a, Coordinates = Shift> = DrawingArea<SVGBackend<'a>, Coordinates>;

enum Mark {
    Line,
    Dots,
    Band,
}

impl Mark {
    fn draw<C>(&self, area: &Area<C>, color: RGBColor, points: Vec<C::From>) -> Result<()>
    where
        C: CoordTranslate<From: Copy>,
    {
        match self {
            Self::Line => area.draw(&PathElement::new(points, color.stroke_width(2)))?,
            Self::Band => area.draw(&Polygon::new(points, color.mix(0.2)))?,
            Self::Dots => {
                for point in points {
                    area.draw(&Circle::new(point, 2, color.filled()))?;
                }
            }
        }
        Ok(())
    }
}

struct Series {
    mark: Mark,
    label: &'static str,
    color: RGBColor,
    points: Vec<(f64, f64)>,
}

/// A pair of axes, and what is drawn on them. A series whose label is empty stays out of the legend.
pub struct Panel {
    x_label: &'static str,
    y_label: &'static str,
    series: Vec<Series>,
}

impl Panel {
    /// Empty axes, which will grow to fit the data.
    pub fn new(x_label: &'static str, y_label: &'static str) -> Self {
        Self { x_label, y_label, series: Vec::new() }
    }

    /// Joins the points.
    pub fn line(self, label: &'static str, color: RGBColor, x: &Tensor, y: &Tensor) -> Self {
        self.with(Series { mark: Mark::Line, label, color, points: points(x, y) })
    }

    /// Marks the points.
    pub fn dots(self, label: &'static str, color: RGBColor, x: &Tensor, y: &Tensor) -> Self {
        self.with(Series { mark: Mark::Dots, label, color, points: points(x, y) })
    }

    /// Shades what lies between two curves.
    pub fn band(self, label: &'static str, color: RGBColor, x: &Tensor, [low, high]: &[Tensor; 2]) -> Self {
        let outline = points(x, low).into_iter().chain(points(x, high).into_iter().rev());
        self.with(Series { mark: Mark::Band, label, color, points: outline.collect() })
    }

    fn with(mut self, series: Series) -> Self {
        self.series.push(series);
        self
    }

    /// The extent of the data along one axis, with a margin.
    fn range(&self, coordinate: fn(&(f64, f64)) -> f64) -> Range<f64> {
        let values = self.series.iter().flat_map(|series| &series.points).map(coordinate);
        let low = values.clone().fold(f64::INFINITY, f64::min);
        let high = values.fold(f64::NEG_INFINITY, f64::max);
        let margin = 0.04 * (high - low);
        low - margin..high + margin
    }

    fn draw(&self, area: &Area) -> Result<()> {
        let (legend, area) = area.split_vertically(24);
        let mut chart = ChartBuilder::on(&area)
            .margin(14)
            .x_label_area_size(44)
            .y_label_area_size(56)
            .build_cartesian_2d(self.range(|point| point.0), self.range(|point| point.1))?;
        let tick =
            |value: &f64| FloatPrettyPrinter { allow_scientific: false, min_decimal: 0, max_decimal: 5 }.print(*value);
        let mut axes = chart.configure_mesh();
        axes.disable_mesh().label_style(FONT).x_label_formatter(&tick).y_label_formatter(&tick);
        axes.x_labels(7).y_labels(7).x_desc(self.x_label).y_desc(self.y_label).draw()?;

        for Series { mark, color, points, .. } in &self.series {
            mark.draw(chart.plotting_area(), *color, points.clone())?;
        }
        self.draw_legend(&legend)
    }

    /// A row above the axes, where it hides no data.
    fn draw_legend(&self, area: &Area) -> Result<()> {
        let mut x = 80;
        for Series { mark, label, color, .. } in self.series.iter().filter(|series| !series.label.is_empty()) {
            let sample = match mark {
                Mark::Line => vec![(x, 16), (x + 18, 16)],
                Mark::Dots => vec![(x + 12, 16)],
                Mark::Band => vec![(x, 11), (x + 18, 11), (x + 18, 21), (x, 21)],
            };
            mark.draw(area, *color, sample)?;
            area.draw_text(label, &FONT.into(), (x + 24, 10))?;
            x += 48 + area.estimate_text_size(label, &FONT.into())?.0 as i32;
        }
        Ok(())
    }
}

fn points(x: &Tensor, y: &Tensor) -> Vec<(f64, f64)> {
    x.to_vec().into_iter().zip(y.to_vec()).collect()
}

/// Writes the panels side by side, and says where.
pub fn save(path: &Path, panels: &[Panel]) -> Result<()> {
    let mut svg = String::new();
    {
        let canvas = SVGBackend::with_string(&mut svg, (WIDTH, HEIGHT)).into_drawing_area();
        canvas.fill(&WHITE)?;
        for (panel, area) in panels.iter().zip(canvas.split_evenly((1, panels.len()))) {
            panel.draw(&area)?;
        }
        canvas.present()?;
    }
    let written = path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(path, svg));
    written.with_context(|| format!("cannot write {}", path.display()))?;
    println!("plot: {}", path.display());
    Ok(())
}
