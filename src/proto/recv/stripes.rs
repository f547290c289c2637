//! The stripes of long puts and gets, at their target. Each is checked as any other access is.

use super::channel::{Put, refuse};
use crate::error::{Error, Result};
use crate::memory::{Payload, Regions};
use crate::proto::outgoing::Outgoing;
use crate::proto::wire::{self, Kind};
use crate::transport::devices::Rights;
use crate::transport::frame::Header;

fn end(request: &Header, result: Result) -> Header {
    Header::new(Kind::StripeEnd, [request.words[2]])
        .with_channel(request.channel)
        .with_status(result)
}

/// The answer to a `StripePut` whose body has all come.
pub fn answer_put(request: &Header, put: Option<Put>) -> Outgoing {
    let is_done = put.is_some_and(|it| it.is_mapped());
    end(request, is_done.then_some(()).ok_or(Error::InvalidAddr)).into()
}

/// The frames that answer a `StripeGet`.
pub fn answer_get(
    request: &Header,
    regions: &Regions,
) -> Result<impl Iterator<Item = Outgoing> + use<>> {
    let [address, key, ticket, len] = request.words;
    if !(1..=wire::PIECE as u64).contains(&len) {
        return Err(Error::Io);
    }
    let view = regions.resolve(key, address, len as usize, Rights::READ);
    let Some(mut data) = view.map(Payload::of_view) else {
        let refusal = end(request, Err(refuse(request, "get")));
        return Ok(None.into_iter().chain([refusal.into()]));
    };
    let header = Header::new(Kind::StripeData, [address, ticket]).with_channel(request.channel);
    let stripe = Outgoing::new(header, data.split_to(len as usize), None);
    // The last frame holds the region too, so that it tells if that is unmapped meanwhile.
    let last = Outgoing::new(end(request, Ok(())), data, None);
    Ok(Some(stripe).into_iter().chain([last]))
}
