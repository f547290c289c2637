//! Frames over the stream.

use super::rig::{ACCEPTOR, DIALER, Random, Rig, pattern, until};
use crate::sys::cpu::LINE;
use crate::transport::Kind;
use crate::transport::frame::{self, Body, Frame, Header};

fn head(number: usize, body: &[u8]) -> [u8; frame::SHORT] {
    let header = Header::new(frame::kind(1, 1), [number as u64]);
    header.with_length(body.len()).encode()
}

fn frame_of<'a>((head, body): &'a ([u8; frame::SHORT], &[u8])) -> Frame<'a> {
    Frame {
        head,
        body: Body::Host((*body).into()),
        trailer: [][..].into(),
    }
}

/// The reader is slow, so writes end at any byte. Some bodies start with what looks like filler.
pub fn frames_arrive_whole_from_any_address(kind: Kind) {
    const COUNT: usize = 400;
    let (mut rig, mut random) = (Rig::dial(kind).connected(), Random(5));
    let mut data = pattern(4, 1 << 17);
    data[..LINE].fill(frame::FILLER);
    let message = |number| {
        let body = &data[random.below(2 * LINE)..][..random.size(16)];
        (head(number, body), body)
    };
    let messages: Vec<_> = (0..COUNT).map(message).collect();
    let mut frames: Vec<_> = messages.iter().map(frame_of).collect();
    for frame in frames.iter_mut().step_by(5) {
        frame.body = Body::InPlace(frame.body.on_host());
    }
    let (mut sent, mut received, mut got) = (0, 0, Vec::<u8>::new());
    until("the frames", || {
        rig.noticed(DIALER);
        rig.noticed(ACCEPTOR);
        let batch = &frames[sent..COUNT.min(sent + 1 + random.below(16))];
        sent += rig.conn(DIALER).frames_mut().send(batch);
        let input = rig.conn(ACCEPTOR).frames_mut();
        if let Some(arrival) = input.next_frame().unwrap() {
            let (header, (head, body)) = (arrival.header, messages[received]);
            assert_eq!(header.encode(), head);
            let mut space = vec![0; body.len() - got.len()];
            let count = input.place(space.as_mut_slice().into()).unwrap();
            got.extend(&space[..count]);
            if got.len() == body.len() {
                assert!(std::mem::take(&mut got) == body, "frame {received}");
                received += 1;
            }
        }
        received == COUNT
    });
}

#[test]
fn a_socket_gets_each_long_body_in_step_with_its_address() {
    let (mut rig, data) = (Rig::dial(Kind::Tcp).connected(), vec![7; 4096]);
    for offset in 0..LINE {
        let bodies = [&data[..5], &data[offset..], &data[1..3000]];
        let messages = bodies.map(|body| (head(0, body), body));
        let frames = messages.each_ref().map(frame_of);
        assert_eq!(rig.conn(DIALER).frames_mut().send(&frames), 3);
        let mut expected = Vec::new();
        for (index, (head, body)) in messages.iter().enumerate() {
            while index > 0 && (expected.len() + head.len()) % LINE != body.as_ptr().addr() % LINE {
                expected.push(frame::FILLER);
            }
            expected.extend([head, *body].concat());
        }
        assert!(rig.receive(ACCEPTOR, expected.len()) == expected);
    }
}
