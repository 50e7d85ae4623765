mod invariants;
mod lifecycle;
mod queues;
mod scaling;
mod world;
