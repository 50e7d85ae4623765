//! Work that blocks.

/// Runs `work` off the control thread, where starts and deadlines would wait for it.
pub(super) async fn on_disk<T: Send + 'static>(
    work: impl FnOnce() -> anyhow::Result<T> + Send + 'static,
) -> anyhow::Result<T> {
    tokio::task::spawn_blocking(work).await?
}
