-- A ledger as version 1 wrote it. Every later release must read it.
PRAGMA application_id = 1397443655;
PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE attempts (
    time INTEGER NOT NULL,
    request TEXT NOT NULL,
    number INTEGER NOT NULL,
    day TEXT NOT NULL,
    conversation TEXT NOT NULL,
    upstream TEXT NOT NULL,
    address TEXT NOT NULL,
    model TEXT NOT NULL,
    billing TEXT NOT NULL,
    key TEXT NOT NULL,
    outcome TEXT NOT NULL,
    open INTEGER NOT NULL,
    estimated INTEGER NOT NULL,
    waste TEXT NOT NULL,
    mode TEXT NOT NULL,
    input INTEGER NOT NULL,
    cache_read INTEGER NOT NULL,
    cache_write INTEGER NOT NULL,
    cache_write_1h INTEGER NOT NULL,
    output INTEGER NOT NULL,
    reasoning INTEGER NOT NULL,
    searches INTEGER NOT NULL,
    billed INTEGER,
    priced_by TEXT NOT NULL,
    cost INTEGER,
    recovery_cost INTEGER,
    PRIMARY KEY (time, request, number)
) WITHOUT ROWID;
INSERT INTO "attempts" VALUES(1796126400000,'a1',1,'2026-12-01','s1','claude','https://api.anthropic.com','claude-sonnet-4-5','metered','KEY_1','reset',0,1,'all','',1000,0,0,0,100,0,0,5000000,'provider',5000000,5000000);
INSERT INTO "attempts" VALUES(1796126460000,'a1',2,'2026-12-01','s1','claude','https://api.anthropic.com','claude-sonnet-4-5','metered','','ok',0,0,'','fast',1000,2000,300,100,100,40,2,6500000,'provider',6500000,0);
INSERT INTO "attempts" VALUES(1796212800000,'b2',1,'2026-12-02','#0123456789ab','ollama','http://localhost:11434','qwen3','metered','','ok',0,0,'','',1000,0,0,0,100,0,0,NULL,'none',NULL,0);
INSERT INTO "attempts" VALUES(1796299200000,'c3',1,'2026-12-03','s1','claude','https://api.anthropic.com','claude-sonnet-4-5','subscription','','ok',0,0,'','',1000,0,0,0,100,0,0,7000000,'provider',7000000,0);
CREATE TABLE totals (
    day TEXT NOT NULL,
    conversation TEXT NOT NULL,
    upstream TEXT NOT NULL,
    model TEXT NOT NULL,
    attempts INTEGER NOT NULL, failed INTEGER NOT NULL, estimated INTEGER NOT NULL, input INTEGER NOT NULL, cache_read INTEGER NOT NULL, cache_write INTEGER NOT NULL, output INTEGER NOT NULL, reasoning INTEGER NOT NULL, searches INTEGER NOT NULL, cost INTEGER NOT NULL, unpriced INTEGER NOT NULL, subscribed INTEGER NOT NULL, subscribed_value INTEGER NOT NULL, recovery_tokens INTEGER NOT NULL, recovery_cost INTEGER NOT NULL, recovery_unpriced INTEGER NOT NULL, recovery_subscribed INTEGER NOT NULL,
    PRIMARY KEY (day, conversation, upstream, model)
) WITHOUT ROWID;
INSERT INTO "totals" VALUES('2026-12-01','s1','claude','claude-sonnet-4-5',2,1,1,2000,2000,300,200,40,2,11500000,0,0,0,1100,5000000,0,0);
INSERT INTO "totals" VALUES('2026-12-02','#0123456789ab','ollama','qwen3',1,0,0,1000,0,0,100,0,0,0,1,0,0,0,0,0,0);
INSERT INTO "totals" VALUES('2026-12-03','s1','claude','claude-sonnet-4-5',1,0,0,1000,0,0,100,0,0,0,0,1,7000000,0,0,0,0);
CREATE INDEX repriceable ON attempts (priced_by) WHERE (priced_by = '' OR (cost IS NULL AND priced_by != 'none'));
CREATE INDEX conversations ON totals (conversation);
CREATE TRIGGER added AFTER INSERT ON attempts BEGIN INSERT INTO totals VALUES (new.day, new.conversation, new.upstream, new.model, 1, (new.outcome NOT IN ('ok', 'open', 'client_left')), new.estimated, new.input, new.cache_read, new.cache_write, new.output, new.reasoning, new.searches, (new.billing != 'subscription') * ifnull(new.cost, 0), (new.billing != 'subscription') * (new.cost IS NULL), (new.billing = 'subscription'), (new.billing = 'subscription') * ifnull(new.cost, 0), ((new.waste != '') * (new.input + new.cache_read + new.cache_write) + (new.waste = 'all') * new.output), (new.billing != 'subscription') * ifnull(new.recovery_cost, 0), (new.billing != 'subscription') * (new.recovery_cost IS NULL), (new.billing = 'subscription') * (new.waste != '')) ON CONFLICT (day, conversation, upstream, model) DO UPDATE SET attempts = attempts + excluded.attempts, failed = failed + excluded.failed, estimated = estimated + excluded.estimated, input = input + excluded.input, cache_read = cache_read + excluded.cache_read, cache_write = cache_write + excluded.cache_write, output = output + excluded.output, reasoning = reasoning + excluded.reasoning, searches = searches + excluded.searches, cost = cost + excluded.cost, unpriced = unpriced + excluded.unpriced, subscribed = subscribed + excluded.subscribed, subscribed_value = subscribed_value + excluded.subscribed_value, recovery_tokens = recovery_tokens + excluded.recovery_tokens, recovery_cost = recovery_cost + excluded.recovery_cost, recovery_unpriced = recovery_unpriced + excluded.recovery_unpriced, recovery_subscribed = recovery_subscribed + excluded.recovery_subscribed; END;
CREATE TRIGGER changed AFTER UPDATE ON attempts BEGIN INSERT INTO totals VALUES (old.day, old.conversation, old.upstream, old.model, -1, -(old.outcome NOT IN ('ok', 'open', 'client_left')), -old.estimated, -old.input, -old.cache_read, -old.cache_write, -old.output, -old.reasoning, -old.searches, -(old.billing != 'subscription') * ifnull(old.cost, 0), -(old.billing != 'subscription') * (old.cost IS NULL), -(old.billing = 'subscription'), -(old.billing = 'subscription') * ifnull(old.cost, 0), -((old.waste != '') * (old.input + old.cache_read + old.cache_write) + (old.waste = 'all') * old.output), -(old.billing != 'subscription') * ifnull(old.recovery_cost, 0), -(old.billing != 'subscription') * (old.recovery_cost IS NULL), -(old.billing = 'subscription') * (old.waste != '')) ON CONFLICT (day, conversation, upstream, model) DO UPDATE SET attempts = attempts + excluded.attempts, failed = failed + excluded.failed, estimated = estimated + excluded.estimated, input = input + excluded.input, cache_read = cache_read + excluded.cache_read, cache_write = cache_write + excluded.cache_write, output = output + excluded.output, reasoning = reasoning + excluded.reasoning, searches = searches + excluded.searches, cost = cost + excluded.cost, unpriced = unpriced + excluded.unpriced, subscribed = subscribed + excluded.subscribed, subscribed_value = subscribed_value + excluded.subscribed_value, recovery_tokens = recovery_tokens + excluded.recovery_tokens, recovery_cost = recovery_cost + excluded.recovery_cost, recovery_unpriced = recovery_unpriced + excluded.recovery_unpriced, recovery_subscribed = recovery_subscribed + excluded.recovery_subscribed; INSERT INTO totals VALUES (new.day, new.conversation, new.upstream, new.model, 1, (new.outcome NOT IN ('ok', 'open', 'client_left')), new.estimated, new.input, new.cache_read, new.cache_write, new.output, new.reasoning, new.searches, (new.billing != 'subscription') * ifnull(new.cost, 0), (new.billing != 'subscription') * (new.cost IS NULL), (new.billing = 'subscription'), (new.billing = 'subscription') * ifnull(new.cost, 0), ((new.waste != '') * (new.input + new.cache_read + new.cache_write) + (new.waste = 'all') * new.output), (new.billing != 'subscription') * ifnull(new.recovery_cost, 0), (new.billing != 'subscription') * (new.recovery_cost IS NULL), (new.billing = 'subscription') * (new.waste != '')) ON CONFLICT (day, conversation, upstream, model) DO UPDATE SET attempts = attempts + excluded.attempts, failed = failed + excluded.failed, estimated = estimated + excluded.estimated, input = input + excluded.input, cache_read = cache_read + excluded.cache_read, cache_write = cache_write + excluded.cache_write, output = output + excluded.output, reasoning = reasoning + excluded.reasoning, searches = searches + excluded.searches, cost = cost + excluded.cost, unpriced = unpriced + excluded.unpriced, subscribed = subscribed + excluded.subscribed, subscribed_value = subscribed_value + excluded.subscribed_value, recovery_tokens = recovery_tokens + excluded.recovery_tokens, recovery_cost = recovery_cost + excluded.recovery_cost, recovery_unpriced = recovery_unpriced + excluded.recovery_unpriced, recovery_subscribed = recovery_subscribed + excluded.recovery_subscribed; END;
COMMIT;
