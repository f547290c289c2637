//! Numbers and tables for people.

use rucx::logging::Escaped;

/// A byte count in binary units.
pub fn size(bytes: f64) -> String {
    let units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
    let power = ((bytes.max(1.0).log2() / 10.0) as usize).min(units.len() - 1);
    let decimals = power.min(1);
    format!(
        "{:.decimals$} {}",
        bytes / 1024f64.powi(power as i32),
        units[power]
    )
}

/// Lines of aligned columns. `headings` that start with `>` align theirs to the right.
pub fn table<const N: usize>(
    headings: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let first = headings.map(|heading| heading.trim_start_matches('>').to_owned());
    // Names come from other processes.
    let escaped = rows
        .into_iter()
        .map(|row| row.map(|cell| Escaped(&cell).to_string()));
    let rows: Vec<_> = [first].into_iter().chain(escaped).collect();
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter()
            .map(|row| row[column].chars().count())
            .max()
            .unwrap_or(0)
    });
    let line = |row: &[String; N]| {
        let cells = (0..N).map(|column| match (&row[column], widths[column]) {
            (cell, width) if headings[column].starts_with('>') => format!("  {cell:>width$}"),
            (cell, width) => format!("  {cell:<width$}"),
        });
        format!("{}\n", cells.collect::<String>().trim_end())
    };
    rows.iter().map(line).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_take_the_largest_unit_that_fits() {
        assert_eq!(
            [0.0, 1023.0, 1024.0, 1572864.0].map(size),
            ["0 B", "1023 B", "1.0 KiB", "1.5 MiB"]
        );
    }

    #[test]
    fn cells_align_and_stay_text() {
        let text = table(["name", ">n"], [["a\nb!".to_owned(), "100".to_owned()]]);
        assert_eq!(text, "  name     n\n  a\\nb!  100\n");
    }
}
