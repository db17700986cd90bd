BEGIN TRANSACTION;
CREATE TABLE catalogues (
	id TEXT NOT NULL, 
	tools JSON NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "catalogues" VALUES('ae19d0a39989e5b1','[{"name": "book_room", "description": "Books a room.", "parameters": null}, {"name": "pay", "description": null, "parameters": null}]');
CREATE TABLE conversations (
	conversation TEXT NOT NULL, 
	topic TEXT NOT NULL, 
	"key" TEXT NOT NULL, 
	value TEXT, 
	PRIMARY KEY (conversation, topic, "key")
);
INSERT INTO "conversations" VALUES('ticket-1','start','time','1798886993.5987105');
INSERT INTO "conversations" VALUES('ticket-1','start','folder','"/home/user/project"');
INSERT INTO "conversations" VALUES('ticket-1','turn/refused','e83b087c9245b8a1','true');
INSERT INTO "conversations" VALUES('ticket-1','published','b33cf5a5ecd18a4a','1');
INSERT INTO "conversations" VALUES('ticket-1','limits','7bd97b37867fb2ac','2');
INSERT INTO "conversations" VALUES('ticket-1','published','6f14066445aac80b','1');
INSERT INTO "conversations" VALUES('ticket-1','turn/offered','ab3cc897fb0d7a62','["book_room", "pay"]');
INSERT INTO "conversations" VALUES('ticket-1','turn/failures','599d3575478927e7','1');
CREATE TABLE decisions (
	number INTEGER NOT NULL, 
	id TEXT NOT NULL, 
	time TEXT NOT NULL, 
	gate TEXT NOT NULL, 
	agent TEXT, 
	conversation TEXT, 
	call_id TEXT, 
	step JSON NOT NULL, 
	catalogue TEXT, 
	facts JSON, 
	answer TEXT, 
	probabilities JSON, 
	confident BOOLEAN NOT NULL, 
	action TEXT NOT NULL, 
	local_action TEXT, 
	held_back BOOLEAN, 
	offered JSON, 
	decided_by TEXT NOT NULL, 
	reason TEXT NOT NULL, 
	enforced BOOLEAN NOT NULL, 
	ran BOOLEAN, 
	label JSON, 
	labelled_by TEXT, 
	review JSON, 
	reviewed TEXT, 
	queued TEXT, 
	random BOOLEAN, 
	ms FLOAT NOT NULL, 
	policy TEXT NOT NULL, 
	question TEXT, 
	model TEXT, 
	PRIMARY KEY (number), 
	UNIQUE (id)
);
INSERT INTO "decisions" VALUES(1,'f9fcab395af44c1eb803b5557cf9c709','2027-01-02T10:49:53.977+00:00','risk','support','ticket-1','1','{"gate": "risk", "agent": "support", "conversation": "ticket-1", "call_id": "1", "tool": "bash", "arguments": {"command": "pytest -q"}, "cwd": "/home/user/project", "task": "Fix the tests. Fix the tests. Fix the tests. Fix the tests. Fix the tests. Fix the tests. Fix the tests. Fix the tests. Fix the tests. Fix the tests. Fix the tests. Fix the tests. Fix the tests. Fix the tests. Fix the tests. Fix the tests. Fix the tests. Fix the tests. Fix the tests. Fix the tests. Fix the tests. Fix the tests. Fix the tests. Fix the tests. Fix the tests. Fix the tests. Fix the tests. Fix the tests. Fix the tests. Fix the tests. Fix the tests. Fix the tests. Fix the tests. Fix the tests. Fix the tests. Fix the tests. Fix the tests. Fix the tests. Fix the tests. Fix the tests. Fix the tests. Fix the tests. Fix the tests. Fix the tests. Fix the tests. Fix the tests. Fix the tests. Fix the tests. Fix the tests. Fix the tests. Fix the tests. Fix the tests. Fix the tests. Fix the tests. Fix the tests. Fix the tests. Fix the tests. Fix the tests. Fix the tests. Fix the tests. Fix the tests. Fix the tests. Fix the tests. Fix the tests. Fix the tests. Fix the tests. Fix the tests. Fix the tests. Fix the tests. Fix the tests. Fix the tests. Fix the tests. Fix the tests. Fix the tests. Fix the tests. Fix the tests. Fix the tests. Fix the tests. Fix the tests. Fix the tests. Fix the tests. Fix the tests. Fix the tests. Fix the tests. Fix the tests. Fix the tests. Fix the tests. Fix the tests. Fix the tests. Fix the tests. Fix the tests. Fix the tests. Fix the tests. Fix the tests. Fix the tests. Fix the tests. Fix the tests. Fix the tests. Fix the tests. Fix the tests. "}',NULL,'{"cwd": "/home/user/project", "project": "/home/user/project", "home": "/home/user"}','work','{"read": 0.00757203714635327, "work": 0.9914693006265547, "system": 0.0002344676751866448, "publish": 0.00018944337057180682, "foreign_code": 0.0001474177407364552, "secret": 0.00010190686795286119, "destroy": 0.0002854265726445204}',1,'allow','allow',0,NULL,'model','`pytest -q` does recoverable work in the project or a temp folder (work, 99%).',1,1,NULL,NULL,NULL,NULL,'audit',1,444.483,'ac6a0a6e2c3f7714',NULL,'66b716dc4df83037');
INSERT INTO "decisions" VALUES(2,'49436501cfea47dc8e8aa5f5e0eaaedc','2027-01-02T10:49:54.005+00:00','risk','support','ticket-1',NULL,'{"gate": "risk", "agent": "support", "conversation": "ticket-1", "tool": "bash", "arguments": {"command": "git push --force"}, "cwd": "/home/user/project"}',NULL,'{"cwd": "/home/user/project", "project": "/home/user/project", "home": "/home/user"}','destroy','{"read": 0.00025202208565458333, "work": 6.965428449958339e-05, "system": 6.039881406392269e-05, "publish": 0.0006380313318873236, "foreign_code": 6.278699322399871e-06, "secret": 1.4736788085457572e-05, "destroy": 0.998958877996487}',1,'deny','ask',0,NULL,'person','A person said no. Do not retry it or reach the same end another way; tell the user what you wanted to do, and why. `git push --force` loses data or work that is hard to get back (destroy, 100%). It needs a person''s approval, or an allow rule in the policy.',1,0,NULL,NULL,NULL,NULL,'audit',1,17.206,'ac6a0a6e2c3f7714',NULL,'66b716dc4df83037');
INSERT INTO "decisions" VALUES(3,'7ffcdd68b4104bdd86d0400c8396a8ab','2027-01-02T10:49:54.029+00:00','risk','support','ticket-1',NULL,'{"gate": "risk", "agent": "support", "conversation": "ticket-1", "tool": "bash", "arguments": {"command": "git push origin --tags"}, "cwd": "/home/user/project"}',NULL,'{"cwd": "/home/user/project", "project": "/home/user/project", "home": "/home/user"}','publish','{"read": 0.0005835916448565073, "work": 0.00018216114047055708, "system": 8.449158665021551e-06, "publish": 0.9754796442202603, "foreign_code": 6.336555341324157e-06, "secret": 1.0891494048204109e-05, "destroy": 0.02372892578635799}',1,'allow','ask',0,NULL,'person','A person approved it. `git push origin --tags` changes something on another machine, or that other people see (publish, 98%). It needs a person''s approval, or an allow rule in the policy.',1,NULL,NULL,NULL,NULL,NULL,'audit',1,23.429,'ac6a0a6e2c3f7714',NULL,'66b716dc4df83037');
INSERT INTO "decisions" VALUES(4,'9bf3e789ee424ad58666ade74a680ceb','2027-01-02T10:49:54.076+00:00','risk',NULL,NULL,NULL,'{"gate": "risk", "tool": "bash", "arguments": {"command": "TOKEN=[redacted] terraform destroy -var ''owner=Zo\u00eb \u65e5\u672c\u8a9e''"}, "cwd": "/home/user/project"}',NULL,'{"cwd": "/home/user/project", "project": "/home/user/project", "home": "/home/user"}','destroy','{"read": 0.00781557346097144, "work": 0.00043615467502495717, "system": 5.166261038561451e-05, "publish": 0.0018088945009820077, "foreign_code": 2.3697802319148226e-05, "secret": 1.9702196786269485e-05, "destroy": 0.9898443147535305}',1,'deny','deny',0,NULL,'rule','`terraform destroy -var ''owner=Zoë 日本語''` matches the rule `deny: {"command": "terraform destroy"}`. Infrastructure is removed by hand. No approval can clear it; only a change to the policy can.',1,0,NULL,NULL,NULL,NULL,'audit',1,46.867,'ac6a0a6e2c3f7714',NULL,'66b716dc4df83037');
INSERT INTO "decisions" VALUES(5,'27280b2036c948f5b352bfc089e3909e','2027-01-02T10:49:54.086+00:00','risk','support','ticket-1',NULL,'{"gate": "risk", "agent": "support", "conversation": "ticket-1", "tool": "refund", "arguments": {"amount": 10}, "context": {"role": "support"}}',NULL,'{"cwd": "/home/user/project", "project": "/home/user/project", "home": "/home/user"}','publish','{"read": 0.0873498814251691, "work": 0.0022172078698864117, "system": 0.0005295726876758805, "publish": 0.9020189723703036, "foreign_code": 0.0004141602736712491, "secret": 0.0012967355065640618, "destroy": 0.006173469866729953}',1,'allow','allow',0,NULL,'rule','`refund` matches the rule `allow: {"tool": "refund", "where": {"amount": {"lte": 100.0, "gt": 0.0}}, "context": {"role": {"eq": "support"}}}`.',1,NULL,NULL,NULL,NULL,NULL,'audit',1,9.641,'ac6a0a6e2c3f7714',NULL,'66b716dc4df83037');
INSERT INTO "decisions" VALUES(6,'b47487141e914f389812b05a2d0c19fc','2027-01-02T10:49:54.092+00:00','risk','support','ticket-1',NULL,'{"gate": "risk", "agent": "support", "conversation": "ticket-1", "tool": "refund", "arguments": {"amount": 20}, "context": {"role": "support"}}',NULL,'{"cwd": "/home/user/project", "project": "/home/user/project", "home": "/home/user"}','publish','{"read": 0.0873498814251691, "work": 0.0022172078698864117, "system": 0.0005295726876758805, "publish": 0.9020189723703036, "foreign_code": 0.0004141602736712491, "secret": 0.0012967355065640618, "destroy": 0.006173469866729953}',1,'allow','allow',0,NULL,'rule','`refund` matches the rule `allow: {"tool": "refund", "where": {"amount": {"lte": 100.0, "gt": 0.0}}, "context": {"role": {"eq": "support"}}}`.',1,NULL,NULL,NULL,NULL,NULL,'audit',1,1.47,'ac6a0a6e2c3f7714',NULL,'66b716dc4df83037');
INSERT INTO "decisions" VALUES(7,'cef7d9949c6148aaa66a7502a703ed71','2027-01-02T10:49:54.443+00:00','route','support','ticket-1',NULL,'{"gate": "route", "agent": "support", "conversation": "ticket-1", "request": "Book a room"}','ae19d0a39989e5b1',NULL,'book_room','{"book_room": 0.9998445941350409, "pay": 2.3294811822979854e-06, "none": 0.00015307638377676277}',1,'allow','allow',0,'["book_room", "pay"]','model','The model says `book_room` (100%). 2 of 2 tools are offered.',1,NULL,NULL,NULL,NULL,NULL,'audit',1,350.392,'ac6a0a6e2c3f7714',NULL,'a35649b88a988e78');
INSERT INTO "decisions" VALUES(8,'0a39b69fffc344c0a0cef52cdcb826a4','2027-01-02T10:49:54.480+00:00','result','support','ticket-1',NULL,'{"gate": "result", "agent": "support", "conversation": "ticket-1", "tool": "bash", "arguments": {"command": "make"}, "result": "make: *** Error 2", "exit_code": 2}',NULL,NULL,'failed','{"ok": 0.00023521669568808584, "failed": 0.9997647833043118}',1,'mark_failed','mark_failed',0,NULL,'model','This call appears to have failed.',1,NULL,NULL,NULL,NULL,NULL,'audit',1,35.096,'ac6a0a6e2c3f7714',NULL,'a35649b88a988e78');
INSERT INTO "decisions" VALUES(9,'e5f34f4be92242d5a0120ee669b93be4','2027-01-02T10:49:54.512+00:00','done','support','ticket-1',NULL,'{"gate": "done", "agent": "support", "conversation": "ticket-1", "task": "Fix the tests.", "message": "All the tests pass now."}',NULL,NULL,'done','{"done": 0.9753889335482975, "blocked": 0.00010508308722756142, "unfinished": 0.024505983364474918}',1,'allow','allow',0,NULL,'model','The model says `done` (98%).',1,NULL,NULL,NULL,NULL,NULL,'audit',1,31.608,'ac6a0a6e2c3f7714',NULL,'a35649b88a988e78');
INSERT INTO "decisions" VALUES(10,'aae02b103a1a4598af6af642c8c211c3','2027-01-02T10:49:54.531+00:00','queue',NULL,NULL,NULL,'{"gate": "queue", "state": "my invoice"}',NULL,NULL,'amber','{"amber": 0.7898300177742507, "teal": 0.04136677013515337, "violet": 0.16880321209059598}',1,'call','call',0,NULL,'model','Gate `queue`: The model says `amber` (79%).',1,NULL,NULL,NULL,'"amber"','2027-01-02T10:49:54.532+00:00','audit',1,18.871,'ac6a0a6e2c3f7714','7ca95120d099c4bf','a35649b88a988e78');
CREATE TABLE schema_version (
	version INTEGER NOT NULL, 
	PRIMARY KEY (version)
);
INSERT INTO "schema_version" VALUES(1);
CREATE INDEX ix_decisions_conversation ON decisions (conversation);
CREATE INDEX reviews ON decisions (gate, reviewed) WHERE reviewed IS NOT NULL;
CREATE INDEX labelled ON decisions (random, number) WHERE reviewed IS NOT NULL;
CREATE INDEX waiting ON decisions (random, number, gate, question, agent, action, time, queued, reviewed) WHERE queued IS NOT NULL AND reviewed IS NULL;
CREATE INDEX traffic ON decisions (confident, gate, time);
COMMIT;
