//! Bodies that the proxy holds, and the budget that they share.

use bytes::Bytes;
use http::Request;

use crate::harness::http2::Http2;
use crate::harness::*;

const CHUNKED: &str = "Transfer-Encoding: chunked";

fn chunks(body: &[u8]) -> Vec<u8> {
    let chunk = |piece: &[u8]| [format!("{:x}\r\n", piece.len()).as_bytes(), piece, b"\r\n"].concat();
    body.chunks(50_000).flat_map(chunk).chain(*b"0\r\n\r\n").collect()
}

fn numbers(length: usize) -> String {
    (0u32..).flat_map(|number| format!("{number} ").into_bytes()).map(char::from).take(length).collect()
}

#[test]
fn a_body_of_unknown_length_reaches_the_app_whole_and_with_its_length() {
    let proxy = Proxy::app("", "");
    let mut http2 = Http2::connect(&proxy);
    for length in [0, 5, 65_536, 65_537, 3_000_000] {
        let body = numbers(length);
        let over_http1 = proxy.connect().send("POST /", &[CHUNKED]).write(chunks(body.as_bytes())).reply().ok().text();

        let (response, mut upload) = http2.send(Request::post("http://localhost/"), false);
        upload.send_data(body.clone().into(), true).unwrap();
        let over_http2 = http2.text(http2.wait(response).unwrap().body_mut()).unwrap();

        for seen in [over_http1, over_http2] {
            let (head, seen_body) = seen.split_once("\r\n\r\n").unwrap();
            assert!(head.ends_with(&format!("content-length: {length}")) && !head.contains("chunked"), "{head}");
            assert!(seen_body == body, "{length}");
        }
    }
    eventually("the room is given back", || proxy.buffered_bytes() == 0);
}

#[test]
fn a_body_that_is_being_spooled_holds_no_slot_and_outlasts_header_timeout() {
    let proxy = Proxy::project("limits: {header_timeout: 200ms}\nservices:\n  default: {entrypoint: ./app}");
    let mut client = proxy.connect();
    assert_eq!(client.send("POST /body", &[CHUNKED, "Expect: 100-continue"]).head().status, 100);
    client.write("2\r\nab\r\n");
    holds_for(500, "the app sleeps", || proxy.noted("booting") == 0);
    assert_eq!(client.write("1\r\nc\r\n0\r\n\r\n").reply().ok().text(), "abc");
}

#[test]
fn without_buffering_even_a_small_body_streams() {
    let proxy = Proxy::app("", "buffering: false");
    let mut client = proxy.connect();
    client.send("POST /body", &["Content-Length: 2"]).write("a");
    eventually("it has a slot", || proxy.in_flight() == 1);
    assert_eq!(client.write("b").reply().ok().text(), "ab");
    assert!(
        client.send("POST /", &[CHUNKED]).write(chunks(b"ab")).reply().text().contains("transfer-encoding: chunked")
    );
}

#[test]
fn bodies_beyond_the_budget_are_refused_until_there_is_room() {
    let proxy = Proxy::project("limits: {max_buffered: 1MB}\nservices:\n  default: {entrypoint: ./app}");
    let post = |length| proxy.connect().send("POST /env", &[CHUNKED]).write(chunks(&vec![b'x'; length])).reply();
    let mut first = proxy.connect();
    first.send("POST /env", &[CHUNKED]).write(format!("c0000\r\n{}", "x".repeat(0xc0000)));
    eventually("the first is held", || proxy.buffered_bytes() >= 0xc0000);
    assert_eq!(post(500_000).refusal(), (503, "buffers_full"));
    first.write("\r\n0\r\n\r\n").reply().ok();
    post(500_000).ok();
    assert_eq!(post(1_200_000).refusal(), (413, "body_too_large"));
}

#[test]
fn uploads_that_wait_over_http2_take_little_memory_and_arrive_whole() {
    for (yaml, flags) in [("", "--boot-gate go"), ("build: 'until [ -e go ]; do sleep 0.01; done'", "")] {
        let proxy = Proxy::app(flags, yaml);
        let body = Bytes::from(numbers(512 * 1024));
        let mut client = Http2::connect(&proxy);
        let before = process_figure(proxy.pid(), "VmHWM");
        let mut responses = Vec::new();
        for _ in 0..250 {
            let request = Request::post("http://localhost/body").header("content-length", body.len());
            let (response, mut upload) = client.send(request, false);
            upload.send_data(body.clone(), true).unwrap();
            responses.push(response);
        }
        eventually("all are held", || proxy.buffered_bytes() >= 250 * 512 * 1024);
        let grown_kb = process_figure(proxy.pid(), "VmHWM") - before;
        assert!(grown_kb < 48 * 1024, "{grown_kb} KB");

        proxy.open("go");
        for response in responses {
            assert!(client.text(client.wait(response).unwrap().body_mut()).unwrap() == body);
        }
        eventually("the room is given back", || proxy.buffered_bytes() == 0);
    }
}

#[test]
fn a_large_upload_that_waits_over_http2_is_held_back_and_not_refused() {
    let proxy = Proxy::project("limits: {max_buffered: 4MB}\nservices:\n  default: {entrypoint: ./app --boot-gate go}");
    let body = numbers(10 << 20);
    let mut client = Http2::connect(&proxy);
    let (response, mut upload) =
        client.send(Request::post("http://localhost/body").header("content-length", body.len()), false);
    upload.send_data(body.clone().into(), true).unwrap();
    eventually("some is held", || proxy.buffered_bytes() > 1 << 20);
    holds_for(300, "it waits", || proxy.version().pending == 1);
    proxy.open("go");
    assert!(client.text(client.wait(response).unwrap().body_mut()).unwrap() == body);
}

#[test]
fn files_that_an_http2_client_does_not_read_take_little_memory() {
    let yaml = "handlers: [{url: /files, static_dir: files}]";
    let proxy = Setup::app("", yaml).file("files/large.txt", &"x".repeat(4 << 20)).start();
    let before = process_figure(proxy.pid(), "VmHWM");
    let mut unread = Vec::new();
    for _ in 0..4 {
        let mut client = Http2::connect(&proxy);
        let responses: Vec<_> = (0..250).map(|_| client.get("/files/large.txt")).collect();
        unread.push((client, responses));
    }
    let grown_kb = process_figure(proxy.pid(), "VmHWM") - before;
    assert!(grown_kb < 80 * 1024, "{grown_kb} KB");
}

#[test]
fn requests_that_wait_for_a_build_count_against_the_queue() {
    let proxy = Proxy::app("", "build: 'until [ -e go ]; do sleep 0.01; done'\nmax_pending_requests: 2");
    let refused = std::sync::atomic::AtomicUsize::new(0);
    let mut statuses = in_parallel(5, |_| {
        let reply = proxy.get("/");
        if reply.refusal() == (503, "queue_full") && refused.fetch_add(1, std::sync::atomic::Ordering::SeqCst) == 2 {
            proxy.open("go");
        }
        reply.status
    });
    statuses.sort_unstable();
    assert_eq!(statuses, [200, 200, 503, 503, 503]);
}

#[test]
#[ignore = "needs Django and gunicorn"]
fn django_under_gunicorn_gets_a_body_of_unknown_length() {
    let site = "from django.conf import settings\nfrom django.core.wsgi import get_wsgi_application\n\
        from django.http import HttpResponse\nfrom django.urls import path\n\
        settings.configure(ROOT_URLCONF=__name__, ALLOWED_HOSTS=['*'])\n\
        urlpatterns = [path('', lambda request: HttpResponse(request.body))]\napp = get_wsgi_application()\n";
    let proxy = Setup::new("app.yaml", "entrypoint: gunicorn -b :$PORT main:app").file("main.py", site).start();
    let body = numbers(200_000);
    assert!(proxy.connect().send("POST /", &[CHUNKED]).write(chunks(body.as_bytes())).reply().ok().text() == body);
}
