//! The table of results. Scripts read it, so its columns are those of UCX's tool.

use std::io::{self, Write};

use rucx::logging::Escaped;

use crate::meter::Row;
use crate::test::{Pattern, Test};

const RULE: &str = "+--------------+--------------+----------+---------+---------+----------+----------+-----------+-----------+";
const GROUP_RULE: &str = "+--------------+--------------+------------------------------+---------------------+-----------------------+";

#[derive(Clone, Copy)]
pub struct Style {
    pub csv: bool,
    pub final_only: bool,
    pub grouped: bool,
}

pub struct Table {
    style: Style,
    has_heading: bool,
    /// The running test's name in its batch file.
    name: Option<String>,
    size: usize,
}

impl Table {
    pub fn new(style: Style) -> Self {
        Self {
            style,
            has_heading: false,
            name: None,
            size: 0,
        }
    }

    pub fn begin(&mut self, name: Option<&str>, test: &Test) {
        (self.name, self.size) = (name.map(|it| Escaped(it).to_string()), test.size());
        if !std::mem::replace(&mut self.has_heading, true) {
            print(&self.heading(test));
        }
        if let Some(name) = &self.name
            && !self.style.csv
            && !self.style.final_only
        {
            print(&format!("+{name:-<14}{}", &RULE[15..]));
        }
    }

    fn heading(&self, test: &Test) -> String {
        let rank = test.percentile;
        if self.style.csv {
            let batch = self.name.as_ref().map_or("", |_| "batch,");
            return format!(
                "{batch}iterations,{rank:.1}_percentile_lat,avg_lat,overall_lat,avg_bw,overall_bw,avg_mr,overall_mr"
            );
        }
        let mut lines = Vec::new();
        if self.name.is_none() {
            let facts = [
                ("Test:", test.name.clone()),
                ("Send memory:", test.memory[0].word().into()),
                ("Recv memory:", test.memory[1].word().into()),
                ("Message size:", self.size.to_string()),
                ("Window size:", test.window.to_string()),
            ];
            lines.push(format!("+{:-<106}+", ""));
            lines.extend(facts.map(|(name, value)| format!("| {name:<13} {value:<90} |")));
        }
        let time = match test.pattern == Pattern::Flow && test.window > 1 {
            true => "overhead (usec)",
            false => "latency (usec)",
        };
        let first = if self.style.final_only {
            "Test"
        } else {
            "Stage"
        };
        lines.extend([
            GROUP_RULE.into(),
            format!("|{:14}|{:14}|{time:^30}|   bandwidth (MB/s)  |  message rate (msg/s) |", "", ""),
            RULE.into(),
            format!(
                "|{first:^14}| # iterations |{rank:5.1}%ile | average | overall |  average |  overall |  average  |  overall  |"
            ),
            RULE.into(),
        ]);
        lines.join("\n")
    }

    pub fn print(&self, row: Row) {
        if self.style.final_only && !row.is_final {
            return;
        }
        let whole = |number: f64| match self.style.grouped && !self.style.csv {
            true => grouped(number.round() as u64),
            false => format!("{number:.0}"),
        };
        let time = |seconds: f64| format!("{:.3}", seconds * 1e6);
        let bandwidth = |seconds: f64| format!("{:.2}", self.size as f64 / seconds / 1048576.0);
        let cells = [
            (whole(row.iterations as f64), 13),
            (time(row.percentile), 10),
            (time(row.average), 9),
            (time(row.overall), 9),
            (bandwidth(row.average), 11),
            (bandwidth(row.overall), 10),
            (whole(1.0 / row.average), 11),
            (whole(1.0 / row.overall), 11),
        ];
        if self.style.csv {
            let name = self.name.iter().map(|it| csv_field(it));
            let fields: Vec<_> = name.chain(cells.map(|it| it.0)).collect();
            return print(&fields.join(","));
        }
        let first = match (self.style.final_only, row.is_final) {
            (true, _) => self.name.as_deref().unwrap_or_default(),
            (false, true) => "Final:",
            (false, false) => "[thread 0]",
        };
        let cells = cells.map(|(cell, width)| format!(" {cell:>width$}"));
        print(&format!("{first:<14}{}", cells.concat()));
    }
}

fn print(line: &str) {
    // The server is owed the rest of the test even if nobody reads on.
    let _ = writeln!(io::stdout(), "{line}");
}

fn grouped(number: u64) -> String {
    match number / 1000 {
        0 => number.to_string(),
        thousands => format!("{},{:03}", grouped(thousands), number % 1000),
    }
}

fn csv_field(text: &str) -> String {
    match text.contains([',', '"']) {
        true => format!("\"{}\"", text.replace('"', "\"\"")),
        false => text.into(),
    }
}
