//! Accepts HTTP and HTTPS connections, and limits their number and their lifetime.

use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::http::Request;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

use super::Tls;

/// With `MAX_OVERFLOW`, this leaves a third of the usual 1,024 file descriptors for other uses.
pub(super) const MAX_CONNECTIONS: usize = 512;
/// Connections beyond `MAX_CONNECTIONS` get one request each, so that health checks still work. API
/// requests on them get a 429. Any further connections wait to be accepted.
const MAX_OVERFLOW: usize = 128;
const MAX_OVERFLOW_AGE: Duration = Duration::from_secs(2);
/// The limit for a TLS handshake, for a request's headers, and for the pause between requests.
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);
/// A connection of this age is closed after its current request, or after `LAST_REQUEST_TIMEOUT`.
const MAX_CONNECTION_AGE: Duration = Duration::from_secs(600);
const LAST_REQUEST_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_HEAD_BYTES: usize = 64 << 10;
const LINGER: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
pub(super) struct Peer {
    pub address: SocketAddr,
    pub is_overflow: bool,
}

pub(super) async fn serve(listener: TcpListener, tls: Option<Tls>, router: Router) {
    let (regular, mut connections) = (Arc::new(Semaphore::new(MAX_CONNECTIONS)), JoinSet::new());
    loop {
        while connections.try_join_next().is_some() {}
        if connections.len() >= MAX_CONNECTIONS + MAX_OVERFLOW {
            connections.join_next().await;
        }
        let Ok((stream, address)) = listener.accept().await else {
            // The process may be out of file descriptors, so pause before trying again.
            sleep(Duration::from_millis(50)).await;
            continue;
        };
        let place = regular.clone().try_acquire_owned().ok();
        let peer = Peer { address, is_overflow: place.is_none() };
        let life = if peer.is_overflow {
            MAX_OVERFLOW_AGE
        } else {
            MAX_CONNECTION_AGE + LAST_REQUEST_TIMEOUT
        };
        let served = handshake(stream, tls.as_ref().map(Tls::acceptor), peer, router.clone());
        connections.spawn(async move {
            _ = timeout(life, served).await;
            drop(place);
        });
    }
}

async fn handshake(stream: TcpStream, tls: Option<TlsAcceptor>, peer: Peer, router: Router) {
    _ = stream.set_nodelay(true);
    let Some(tls) = tls else { return serve_requests(stream, peer, router).await };
    if let Ok(Ok(stream)) = timeout(IDLE_TIMEOUT, tls.accept(stream)).await {
        serve_requests(stream, peer, router).await;
    }
}

async fn serve_requests(
    mut stream: impl AsyncRead + AsyncWrite + Unpin,
    peer: Peer,
    router: Router,
) {
    let routes = TowerToHyperService::new(router);
    let service = service_fn(move |mut request: Request<_>| {
        request.extensions_mut().insert(peer);
        routes.call(request)
    });
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(IDLE_TIMEOUT);
    http.max_buf_size(MAX_HEAD_BYTES).max_header_size(MAX_HEAD_BYTES).keep_alive(!peer.is_overflow);
    {
        let mut connection = pin!(http.serve_connection(TokioIo::new(&mut stream), service));
        if timeout(MAX_CONNECTION_AGE, connection.as_mut()).await.is_err() {
            connection.as_mut().graceful_shutdown();
            _ = connection.await;
        }
    }
    // Closing with unread input resets the connection, and the client would miss the response.
    _ = timeout(LINGER, tokio::io::copy(&mut stream, &mut tokio::io::sink())).await;
}
