//! Plots of tensors, as SVG.

use std::fs;
use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result};
use gradstack::Tensor;
use plotters::coord::Shift;
use plotters::prelude::*;

/// Distinct also to readers with a colour vision deficiency.
pub const BLUE: RGBColor = RGBColor(0, 114, 178);
/// See [`BLUE`].
pub const ORANGE: RGBColor = RGBColor(213, 94, 0);
/// For what is in the background.
pub const GREY: RGBColor = RGBColor(110, 110, 110);

const HEIGHT: u32 = 380;
const WIDTH: u32 = 900;

enum Mark {
    Line,
    Dots,
    Area,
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
        self.with(Series { mark: Mark::Area, label, color, points: outline.collect() })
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

    fn draw(&self, area: &DrawingArea<SVGBackend, Shift>) -> Result<()> {
        let font = ("sans-serif", 17);
        let mut chart = ChartBuilder::on(area)
            .margin(14)
            .x_label_area_size(44)
            .y_label_area_size(56)
            .build_cartesian_2d(self.range(|point| point.0), self.range(|point| point.1))?;
        let mut axes = chart.configure_mesh();
        axes.disable_mesh().x_labels(8).y_labels(8).label_style(font);
        axes.x_desc(self.x_label).y_desc(self.y_label).draw()?;

        for Series { mark, label, color, points } in &self.series {
            let (stroke, fill, shade) =
                (color.stroke_width(2), color.mix(0.7).filled(), color.mix(0.2).filled());
            let drawn = match mark {
                Mark::Line => chart
                    .draw_series(LineSeries::new(points.clone(), stroke))?
                    .legend(move |(x, y)| PathElement::new([(x, y), (x + 18, y)], stroke)),
                Mark::Dots => chart
                    .draw_series(points.iter().map(|&point| Circle::new(point, 2.5, fill)))?
                    .legend(move |(x, y)| Circle::new((x + 9, y), 2.5, fill)),
                Mark::Area => chart
                    .draw_series([Polygon::new(points.clone(), shade)])?
                    .legend(move |(x, y)| Rectangle::new([(x, y - 5), (x + 18, y + 5)], shade)),
            };
            if !label.is_empty() {
                drawn.label(*label);
            }
        }
        let mut legend = chart.configure_series_labels();
        legend.position(SeriesLabelPosition::UpperRight).label_font(font).draw()?;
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
