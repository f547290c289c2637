//! `rucx top`.

use std::io::{self, Write};
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use rucx::stats::reader::{self, Endpoint, Traffic, Worker};
use rucx::stats::{Activity, Lane, State, Transport};
use serde_json::{Map, Value, json};
use terminal_size::{Height, Width, terminal_size_of};

use crate::report::JSON_VERSION;
use crate::text::{size, table};

pub struct Options {
    pub once: bool,
    pub json: bool,
    pub pid: Option<u32>,
    pub interval: Duration,
}

/// A worker, and what changed since the last sample.
struct Sample {
    worker: Worker,
    command: String,
    stopped: bool,
    /// Of the transports that it has ever used.
    flows: Vec<Flow>,
}

/// One transport's totals, and its rates per second.
struct Flow {
    transport: Transport,
    sent: Traffic,
    received: u64,
    message_rate: f64,
    send_rate: f64,
    receive_rate: f64,
}

pub fn run(options: &Options) -> Result<()> {
    let read = || -> Result<_> {
        let mut workers = reader::live().context("cannot list /proc")?;
        if let Some(pid) = options.pid {
            workers.retain(|worker| worker.pid == pid);
            ensure!(
                !workers.is_empty(),
                "you have no process {pid} with a worker on this library"
            );
        }
        Ok((workers, Instant::now()))
    };
    let (mut before, mut then) = read()?;
    // The first picture should not keep a person waiting.
    let mut pause = options.interval.min(Duration::from_millis(250));
    if options.once {
        pause = if before.is_empty() {
            Duration::ZERO
        } else {
            options.interval
        };
    }
    loop {
        thread::sleep(pause);
        let (workers, now) = read()?;
        let sample = |worker: &Worker| {
            let earlier = before.iter().find(|earlier| earlier.id == worker.id);
            Sample::new(worker, earlier, now - then)
        };
        let samples: Vec<_> = workers.iter().map(sample).collect();
        let output = match terminal_size_of(io::stdout()) {
            _ if options.json => format!("{}\n", to_json(&samples)),
            _ if options.once => to_text(&samples),
            Some((Width(width), Height(height))) => {
                screen(&to_text(&samples), width.into(), height.into())
            }
            None => to_text(&samples) + "\n",
        };
        io::stdout().write_all(output.as_bytes())?;
        io::stdout().flush()?;
        if options.once {
            return Ok(());
        }
        (before, then, pause) = (workers, now, options.interval);
    }
}

impl Sample {
    fn new(worker: &Worker, earlier: Option<&Worker>, elapsed: Duration) -> Self {
        let flow = |transport: Transport| {
            let totals = |worker: &Worker| -> (Traffic, u64) {
                let index = transport as usize;
                (
                    worker.sent[index].into_iter().sum(),
                    worker.bytes_received[index],
                )
            };
            let (sent, received) = totals(worker);
            let (sent_before, received_before) = earlier.map(totals).unwrap_or_default();
            let rate = |now: u64, before| {
                (now.saturating_sub(before) as f64 / elapsed.as_secs_f64()).round()
            };
            (sent.messages > 0 || received > 0).then(|| Flow {
                transport,
                sent,
                received,
                message_rate: rate(sent.messages, sent_before.messages),
                send_rate: rate(sent.bytes, sent_before.bytes),
                receive_rate: rate(received, received_before),
            })
        };
        // "PID (COMMAND) STATE ...", where the command may hold any character.
        let stat = fs::read(format!("/proc/{}/stat", worker.pid)).unwrap_or_default();
        let stat = String::from_utf8_lossy(&stat);
        let fields = stat
            .split_once('(')
            .and_then(|(_, rest)| rest.rsplit_once(") "));
        let (command, state) = fields.unwrap_or_default();
        Self {
            worker: worker.clone(),
            command: command.to_owned(),
            stopped: state.starts_with(['T', 't']),
            flows: Transport::ALL.into_iter().filter_map(flow).collect(),
        }
    }

    /// A row per transport; the first names the worker.
    fn rows(&self) -> Vec<[String; 12]> {
        let worker = &self.worker;
        let mut rows = vec![<[String; 12]>::default(); self.flows.len().max(1)];
        rows[0][..8].clone_from_slice(&[
            worker.pid.to_string(),
            worker.rank.map_or("-".into(), |rank| rank.to_string()),
            worker.host.clone(),
            format!(
                "{}{}",
                self.command,
                if self.stopped { " (stopped)" } else { "" }
            ),
            format!("{} {:016x}", worker.name, worker.uid),
            worker.endpoints_open.to_string(),
            worker.errors.to_string(),
            size(worker.bytes_served as f64),
        ]);
        for (row, flow) in rows.iter_mut().zip(&self.flows) {
            let devices = worker.devices.iter();
            let devices = devices.filter(|it| it.transport == flow.transport);
            let names: Vec<_> = devices.map(|it| it.name.as_str()).collect();
            let via = format!("{}/{}", flow.transport.name(), names.join(","));
            row[8..].clone_from_slice(&[
                via.trim_end_matches('/').to_owned(),
                flow.message_rate.to_string(),
                size(flow.send_rate),
                size(flow.receive_rate),
            ]);
        }
        rows
    }
}

/// The operation that waits, and for what.
fn pending(activity: &Activity) -> Option<(&'static str, &'static str)> {
    let operation = if activity.state == State::Closing {
        "close"
    } else {
        "flush"
    };
    activity.waits_for.map(|wait| (operation, wait.name()))
}

fn to_text(samples: &[Sample]) -> String {
    if samples.is_empty() {
        return "None of your processes has a worker on this library.\n".to_owned();
    }
    let headings = [
        ">PID", ">RANK", "HOST", "COMMAND", "WORKER", ">EPS", ">ERRORS", ">SERVED", "VIA",
        ">MSG/S", ">SENT/S", ">RECV/S",
    ];
    let mut text = table(headings, samples.iter().flat_map(Sample::rows));

    let workers = samples.iter().map(|sample| &sample.worker);
    let mut endpoints: Vec<_> = workers
        .clone()
        .flat_map(|w| w.endpoints.iter().map(move |e| (w, e)))
        .collect();
    // What may be stuck comes first, since the screen may cut the list short.
    endpoints.sort_by_key(|(_, Endpoint { activity: a, .. })| {
        (
            a.waits_for.is_none(),
            a.state == State::Open,
            a.queued_sends + a.awaiting_reply == 0,
        )
    });
    if !endpoints.is_empty() {
        let headings = [
            ">PID", "WORKER", ">EP", "STATE", ">QUEUED", ">AWAITED", "WAITING", "LANES", "PEER",
        ];
        text += "\n";
        text += &table(headings, endpoints.into_iter().map(endpoint_row));
    }
    let unlisted = workers
        .map(|worker| worker.endpoints_unlisted)
        .fold(0, u64::saturating_add);
    if unlisted > 0 {
        text += &format!("  {unlisted} more endpoints were used than can be listed\n");
    }
    text
}

fn endpoint_row((worker, endpoint): (&Worker, &Endpoint)) -> [String; 9] {
    let Endpoint {
        index,
        peer,
        peer_pid,
        lanes,
        activity,
    } = endpoint;
    let lane = |lane: &Lane| match lane.connected {
        true => lane.transport.name().to_owned(),
        false => format!("({})", lane.transport.name()),
    };
    [
        worker.pid.to_string(),
        format!("{:08x}", worker.uid >> 32),
        index.to_string(),
        activity.state.name().to_owned(),
        activity.queued_sends.to_string(),
        activity.awaiting_reply.to_string(),
        pending(activity).map_or("-".to_owned(), |(operation, wait)| {
            format!("{operation}: {wait}")
        }),
        lanes.iter().map(lane).collect::<Vec<_>>().join(" "),
        peer_pid.map_or(peer.clone(), |pid| format!("pid {pid} {peer}")),
    ]
}

/// Draws over the last picture. It sets no terminal mode, so any signal may end the program.
fn screen(text: &str, width: usize, height: usize) -> String {
    let room = height.saturating_sub(2);
    let footer = match text.lines().count().saturating_sub(room) {
        0 => "Ctrl-C quits".to_owned(),
        hidden => format!("{hidden} more lines: --once prints all. Ctrl-C quits"),
    };
    let lines = text.lines().take(room).chain([footer.as_str()]);
    let width = width.saturating_sub(1);
    let body: String = lines
        .map(|line| format!("{line:.width$}\x1b[K\n"))
        .collect();
    format!("\x1b[H{body}\x1b[J")
}

fn to_json(samples: &[Sample]) -> Value {
    let flow = |flow: &Flow| {
        let value = json!({
            "messages_sent": flow.sent.messages,
            "bytes_sent": flow.sent.bytes,
            "bytes_received": flow.received,
            "messages_sent_per_second": flow.message_rate,
            "bytes_sent_per_second": flow.send_rate,
            "bytes_received_per_second": flow.receive_rate,
        });
        (flow.transport.name().to_owned(), value)
    };
    let lane =
        |lane: &Lane| json!({ "transport": lane.transport.name(), "connected": lane.connected });
    let endpoint = |Endpoint {
                        index,
                        peer,
                        peer_pid,
                        lanes,
                        activity,
                    }: &Endpoint| {
        json!({
            "index": index,
            "peer": peer,
            "peer_pid": peer_pid,
            "state": activity.state.name(),
            "lanes": lanes.iter().map(lane).collect::<Vec<_>>(),
            "queued_sends": activity.queued_sends,
            "awaiting_reply": activity.awaiting_reply,
            "pending": pending(activity).map(|(operation, wait)| json!({ "operation": operation, "waits_for": wait })),
        })
    };
    let worker = |Sample {
                      worker,
                      command,
                      stopped,
                      flows,
                  }: &Sample| {
        json!({
            "pid": worker.pid,
            "host": worker.host,
            "rank": worker.rank,
            "devices": worker.devices.iter().map(ToString::to_string).collect::<Vec<_>>(),
            "command": command,
            "stopped": stopped,
            "name": worker.name,
            "uid": format!("{:016x}", worker.uid),
            "transports": flows.iter().map(flow).collect::<Map<_, _>>(),
            "lanes_connected": worker.lanes_connected,
            "errors": worker.errors,
            "bytes_served": worker.bytes_served,
            "bytes_served": worker.bytes_served,
            "endpoints_open": worker.endpoints_open,
            "endpoints_unlisted": worker.endpoints_unlisted,
            "endpoints": worker.endpoints.iter().map(endpoint).collect::<Vec<_>>(),
        })
    };
    json!({ "version": JSON_VERSION, "workers": samples.iter().map(worker).collect::<Vec<_>>() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_picture_fits_the_terminal() {
        let picture = screen("first line\nsecond\nthird\n", 7, 3);
        assert_eq!(picture, "\x1b[Hfirst \x1b[K\n2 more\x1b[K\n\x1b[J");
    }
}
