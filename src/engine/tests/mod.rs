mod health;
mod invariants;
mod lifecycle;
mod queues;
mod scaling;
mod standby;
mod world;
