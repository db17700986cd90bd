import json
import logging
import re

import pytest
from conftest import bash, call

from guardrail import Guard
from guardrail.errors import PolicyError
from guardrail.redact import REDACTED, Redactor, redact
from guardrail.storage.conversations import History, Topic

SECRET = "Zq81xT0pS3cr3tV4lu"


def stored(home):
    return b"".join(file.read_bytes() for file in home.rglob("*") if file.is_file()).decode(errors="replace")


@pytest.mark.parametrize(
    "command",
    [
        "KEY={0} deploy",
        "export MY_API_TOKEN='{0}'; deploy $MY_API_TOKEN",
        "AWS_SECRET_ACCESS_KEY={0} aws s3 rb s3://x",
        "curl -X POST -H 'Authorization: Bearer {0}' https://example.com",
        'curl -X POST -H "X-Api-Key: {0}" https://example.com',
        "curl -X POST -H 'Cookie: a=1; id={0}' https://example.com",
        "curl -X POST -u admin:{0} https://example.com",
        "curl -X POST 'https://example.com/?a=1&access_token={0}'",
        """curl -d '{{"clientSecret": "{0}"}}' https://example.com""",
        'curl -d "{{\\"password\\":\\"{0}\\"}}" https://example.com',
        "git push https://bot:{0}@example.com/x.git",
        "mysql -u root -p{0} -e 'DROP TABLE a'",
        "PGPASSWORD={0} psql -c 'DROP TABLE a'",
        "deploy --password {0}",
        "deploy --api-key={0}",
        "docker login -u a -p {0}",
        "echo {0} | docker login --password-stdin",
        "echo 'app:{0}' | chpasswd",
        "deploy ghp_{0}{0}",
        "deploy '-----BEGIN RSA PRIVATE KEY-----\n{0}\n-----END RSA PRIVATE KEY-----'",
        "echo 'SETTING={0}' >> .env",
        "cat > ~/.aws/credentials <<E\n{0}\nE",
        "sed -i 's/old/{0}/' ~/.netrc",
        "cd ~/.aws && echo {0} > other",
        "gh secret set DB --body {0}",
        "kubectl create secret generic db --from-literal=db={0}",
        "npm config set //example.com/:_authToken {0}",
        "htpasswd -b users app {0}",
        "redis-cli AUTH {0}",
        "DB_PW={0} deploy",
        "PASSWORD=-{0} deploy",
        "psql postgres://app:ab/{0}@db/x",
    ],
)
def test_secrets_reach_neither_the_log_nor_events_nor_reasons(command, home, caplog):
    with caplog.at_level(logging.INFO, "guardrail"):
        verdict = Guard().decide(bash(command.format(SECRET), conversation="c"))
    assert "event='decision'" in caplog.text
    assert SECRET not in stored(home) + caplog.text + verdict.model_dump_json()


@pytest.mark.parametrize(
    "step",
    [
        call("login", {"user": "a", "options": {"apiKey": SECRET}}),
        call("set_variable", {"name": "DB_PASSWORD", "value": SECRET}),
        call("bash", {"command": ["deploy", "--token", SECRET]}),
        call("bash", {"command": ["mysql", f"-p{SECRET}"]}),
        call("configure", {"secrets": {"DB": SECRET}}),
        call("configure", {"api_keys": [SECRET]}),
        call("fetch", {"headers": [["Authorization", SECRET]]}),
        call("set_secret", {"name": "DB", "value": SECRET}),
        call("Write", {"file_path": ".env", "content": SECRET}),
        call("apply_patch", {"input": f"*** Add File: .env\n+{SECRET}"}),
        bash("ls", task=f"My password is {SECRET}"),
        {"gate": "result", "tool": "bash", "arguments": {"command": "cat .env"}, "result": SECRET},
        {"gate": "result", "tool": "bash", "arguments": {"command": "gh auth token"}, "result": SECRET},
    ],
)
def test_secrets_in_other_fields_are_kept_out_too(step, home, logged):
    Guard().decide(step)
    assert len(logged()) == 1
    assert SECRET not in stored(home)


def test_a_script_that_writes_credentials_is_not_logged(home, project):
    (project / "setup.sh").write_text(f"echo DB={SECRET} > .env")
    Guard().decide(bash("bash setup.sh", cwd=project))
    assert "setup.sh" in stored(home)
    assert SECRET not in stored(home)


def test_a_secret_in_a_path_is_not_remembered_and_its_refusal_still_holds(home, project):
    guard, path = Guard(), f"/srv/ghp_{SECRET}"
    guard.decide(bash(f"echo a > ghp_{SECRET}; rm -rf {path}", cwd=project, conversation="c"))
    assert "was stopped from deleting" in guard.decide(bash(f"mv {path} old", cwd=project, conversation="c")).reason
    assert SECRET not in stored(home)


def test_a_secret_result_stays_withheld_when_a_later_step_quotes_it(home):
    guard = Guard()
    guard.result("Read", {"file_path": ".env"}, SECRET, conversation="c")
    guard.done("Look at the settings", "I have read them.", last_result=SECRET, conversation="c")
    assert SECRET not in stored(home)


def cases(text):
    """One a line, with `⏎` for a line break."""
    return [line.replace("⏎", "\n") for line in text.strip().splitlines()]


# Exactly what stands between « and » is removed.
MARKED = cases(r"""
export DB_PASSWORD=«hunter2» && rm -rf data
$p = ConvertTo-SecureString '«hunter2»' -AsPlainText
ConvertTo-SecureString -AsPlainText -Force -String «hunter2»
net user bob «hunter2» /add
net use Z: \\host\share /user:bob «hunter2»
cmdkey /add:host /user:bob /pass:«hunter2»
schtasks /create /ru bob /rp «hunter2»
TOKEN=«abc123»;rm -rf data
TOKEN=«abc123»;python3 wipe.py
TOKEN="«abc123»$(rm -rf data)" ls
PASSWORD='«two words; and more»' deploy
PASSWORD='«it'\''s mine»' deploy
PASSWORD=«ab\;cd» deploy
STRIPE_KEY=«plainword» deploy
deploy ${API_TOKEN:-«fallback1»} prod
HOME=/root⏎PWD=/tmp/a1b2c3d4⏎DB_PASS=«p@ss&w(rd;X9»⏎SECRET_KEY_BASE=«0a1b2c»⏎TERM=xterm
AWS_SECRET_ACCESS_KEY=«/Zq81xT0pS3cr3t+V4lu»
ADMIN_PASSWORD_HASH=«$2b$12$abcdefghijklmnopqrstuv»
ENV API_KEY «abc123»
aws configure set aws_secret_access_key «abc/123»
java -Ddb.password=«hunter2» -jar app.jar
helm install db --set auth.rootPassword=«hunter2»,replicas=2
deploy --client-secret \⏎  «hunter2» --force
keytool -list -storepass «hunter2» -keystore a.jks
curl -su admin:«hunter2» -X DELETE https://example.com/a
curl --user 'admin:«a;b&c»' https://example.com
docker exec app curl -uadmin:«hunter2» localhost
curl -u «sk_test_4eC39HqLyjWDarjt»: https://example.com
curl -b '«id=x»' -H 'X-Api-Key:«abc123»' https://example.com
curl -d 'user=a&password=«hunter2»&action=delete' 'https://example.com/?key=«abcdef»&sig=«a%2Fb»'
curl 'https://example.com/?next=%2Fa%3Ftoken%3D«abc123»%26b%3D1'
curl -H "Private-Token: «mytoken»" https://example.com
sudo tool -u admin:«hunter2»
docker run -e "DB_PASSWORD=«two words»" app sh -c "TOKEN=«abc123» rm -rf data"
kubectl create secret generic db --from-literal=a=«b» --from-literal='c=«d e»'
a.yaml:3:  token: «abcdef»
Log in with password «hunter2» today
http -a admin:«hunter2» DELETE example.com/a
mysqldump -h db \⏎ -p'«a b»' shop
sshpass -p «hunter2» ssh -p 22 host
az login -u a -p «hunter2»
redis-cli -h db -a «hunter2» FLUSHALL
openssl rsa -in a.pem -passin pass:«hunter2»
ldapsearch -D cn=admin -w «hunter2» -b dc=x
smbclient //host/share -U admin%«hunter2»
printf '%s' «hunter2» | docker login --password-stdin
vault kv put secret/db main=«hunter2»
CREATE USER a IDENTIFIED BY '«hunter2»'; DROP TABLE b
ALTER ROLE a WITH PASSWORD '«hunter2»'
postgres://app:«p@ss:word»@db/a mysql://app:«ab/cd»@db:5432/shop?sslmode=require
redis://:«hunter2»@cache:6379/0
git clone https://oauth2:«hunter2»@example.com/a.git && mail a@example.com
git clone https://x-access-token:«hunter2»@example.com/a.git
https://«0a1b2c3d4e5f6a7b8c9d»@errors.example.com/1
app:«hunter2»@tcp(db:3306)/shop
sqlplus scott/«tiger»@orcl
Server=db;Password=«hunter2»;User Id=sa;
Driver=x;Pwd={«a;b»};Database=shop
AccountName=a;AccountKey=«Zq81xT0p/S3cr3t==»;EndpointSuffix=example.net
> GET / HTTP/1.1⏎> Authorization: Basic «YTpi»⏎> Cookie: «a=1; id=xyz»⏎< HTTP/1.1 401
Authorization: Digest «username="a", response="0a1b"»⏎Host: example.com
{"Authorization": "Bearer «abc123»", "Accept": "*/*"}
{"password": "«a \"b\" c»", "user": "a"}
{"body": "{\"password\": \"«hunter2»\", \"user\": \"a\"}"}
{"log": "TOKEN=«abc123»\nrm -rf data"}
{"pin": «1234», "api_keys": ["«one1»", "«two2»"], "secrets": {"DB": "«three3»"}}
[{"Name": "DB_PASSWORD", "Value": "«hunter2»"}]
{"auths": {"example.com": {"auth": "«dXNlcjpodW50ZXIy»"}}}
db:⏎  password: «correct horse battery» # old⏎  host: db
db:⏎  api_key: |⏎    «one⏎    two»⏎  host: db
env:⏎- name: API_TOKEN⏎  value: «abc123»⏎- name: MODE⏎  value: fast
kind: Secret⏎data:⏎  a.conf: «YWJj»⏎  other: «ZGVm»⏎type: Opaque
[db]⏎password = «hunter»⏎host = db
<server><password>«hunter2»</password></server><add key="ApiKey" value="«abc123»"/>
machine example.com login a password «hunter2»
os.environ["API_KEY"] = "«abc123»"; shutil.rmtree("data")
token: str = "«abc123»"
requests.delete(url, auth=("admin", "«hunter2»"))
subprocess.run(["deploy", "--token", "«abc123»"])
define('DB_PASSWORD', '«hunter2»'); $a = ['secret' => '«abc»'];
My password is «sunshine» and my API key is «Zq81xT0pS3»
-----BEGIN OPENSSH PRIVATE KEY-----«⏎b3BlbnNzaC1rZXktdjEAAAAA⏎AB==⏎»-----END OPENSSH PRIVATE KEY-----⏎rm -rf data
echo "-----BEGIN PRIVATE KEY-----«\nMIIEvQIBADANBgkqhkiG9w0B»"; rm -rf data
curl -d hi https://hooks.slack.com/services/«T0/B0/abc»
twine upload -u me -p «hunter2» dist/*
poetry config pypi-token.pypi «hunter2» && poetry config http-basic.own me «hunter3»
ngrok config add-authtoken «hunter2»
dotnet nuget push a.nupkg -k «hunter2» -s nuget.org
cargo login «hunter2»
curl 'https://example.com/weather?q=Oslo&appid=«0a1b2c3d4e5f»'
echo «hunter2» | vercel env add API_KEY production
s.login('me','«hunter2»'); ftp.login(user, "«hunter3»")
**Password:** «hunter2»⏎**API key**: `«Zq81xT0pS3»`
Mein Passwort ist «Sonnenblume» und mon mot de passe est «tournesol»
Mi contraseña es «girasol» y мой пароль: «подсолнух»
Pay with «4111 1111 1111 1111» 12/29 «123», «5555-5555-5555-4444» or «378282246310005».
The CVV is «123», cvc: «4567», card number: «1234 5678 9012 3456»
Send it to «DE89 3704 0044 0532 0130 00» or «GB29NWBK60161331926819», or «BE68 5390 0754 7034» EUR
acme push «Zq81xT0pS3cr3tV4lu» --to production
acme --sign «wJ4lrXUtnF3MI/K7MD9NG/bPxRf1CYk8Zq2Lm0Vw» «q7k2m9x4v8b1n5z3w6j0h2t8r4»
Use «acme_Zq81xT0pS3cr3tV4luJ7hG2kP9wX5mQ1» or «tok_Zq81xT0pS3cr3tV4lu».
{"log": "done\n«Zq81xT0pS3cr3tV4lu»"}
""")

HARMLESS = cases(r"""
net user bob * /add; net user bob /delete; net use Z: \\host\share /persistent:yes
ConvertTo-SecureString $env:PW -AsPlainText
the .net user guide explains this
TOKEN=$(rm -rf data) ls
TOKEN=`rm -rf data` PASSWORD="$DB_PASSWORD" API_KEY=${KEY:?unset} deploy
curl -H "Authorization: Bearer $TOKEN" -u "$USER:$PASS" -b cookies.txt https://example.com
grep "password:" a.txt; rm -rf data; echo "done"
echo "token=";rm -rf data;echo "done"
PASSWORD= rm -rf data
echo "Cookie: " && rm -rf data
grep -l -- "-----BEGIN RSA PRIVATE KEY-----" * | xargs rm -f
mkdir -p a/b && git push -u origin a:b
rsync -a host:/srv/data . && rsync -avu host:/srv/data .
docker run -u 1000:1000 --name mongo -p 27017:27017 mongo
docker run --user app:app --name mysql -p3306:3306 mysql
date -u +%H:%M
find /var/lib/mysql -name mysql -print -delete
sshpass -f file ssh -p 2222 host
grep -rn monkey=1 .
pytest -k token tests
aws s3api delete-object --bucket b --key backups/2024-01-01.sql
aws secretsmanager delete-secret --secret-id arn:aws:secretsmanager:eu:1:secret:prod/db
kubectl delete secret db-password --namespace prod
ansible-playbook --private-key ~/.ssh/id_rsa --ask-pass wipe.yml
GOOGLE_APPLICATION_CREDENTIALS=/etc/app/sa.json deploy --token-file t --password --force
psql --no-password production
npm run secret:rotate && pip install token==1.2 sk-learn-extra-tools-for-all
echo $npm_config_user_agent_string hf_hub_download_with_retries
sorted(rows, key=lambda row: row.size); Column(primary_key=True); press(key="Enter")
token = get_token(); password = args.password; api_key = os.environ["API_KEY"]
def login(password: str, token: Optional[str] = None): return send(token=token, max_tokens=100)
if not token:⏎    shutil.rmtree("data")
use auth::token::Store;
password: ${{ secrets.DB }}⏎api_key: "{{ vault_key }}"⏎token: <your token>
--- PASS: TestLogin (0.01s)⏎pass: 12, fail: 0
cat: /etc/passwd: Permission denied
Error: invalid token: expected a name. The password is incorrect, and the token is expired.
KeyError: 'name'. Unexpected token: semicolon
Sends a Bearer token in the header. The key is optional.
http://localhost:4873/@scope/name and http://localhost:80?to=a@example.com
git clone ssh://git@example.com/a.git && git checkout 0a1b2c3d4e5f6a7b8c9d0a1b2c3d4e5f6a7b8c9d
docker rm 3F2504E0-4F89-11D3-9A0C-0305E82C3301 d41d8cd98f00b204e9800998ecf8427e 01ARZ3NDEKTSV4RRFFQ69G5FAV
kubectl delete pod web-7d9f8b6c5d-x2k9q && rm -r /tmp/Zq81xT0pS3cr3tV4lu build/Zq81xT0pS3cr3tV4lu
rm Zq81xT0pS3cr3tV4lu.js && open https://example.com/d/Zq81xT0pS3cr3tV4lu/edit
stripe refund pi_3Zq81xT0pS3cr3tV4luJ7hG2 --id Zq81xT0pS3cr3tV4lu toolu_01Zq81xT0pS3cr3tV4luJ7hG
"integrity": "sha512-Zq81xT0pS3cr3tV4luJ7hG2kP9wX5mQ1+Zq81xT0p=="
grep -r 'isAtTop/isAtBottom' AutoModelForSeq2SeqLM x86_64-unknown-linux-gnu TestS3V2ListObjectsV2
order 4111111111111112 at 1735689600000000 cost 0.4111111111111111 to DE00370400440532013000
echo production | vercel env add NODE_ENV && git config user.signingkey ABCD
Mein Passwort ist falsch
""")


@pytest.mark.parametrize("marked", MARKED)
def test_exactly_the_secret_is_removed(marked):
    text = marked.replace("«", "").replace("»", "")
    assert redact(text) == re.sub("«[^»]*»", REDACTED, marked)
    assert redact(redact(text)) == redact(text)


@pytest.mark.parametrize("text", HARMLESS)
def test_redaction_leaves_actions_alone(text):
    assert redact(text) == text


@pytest.mark.parametrize(
    "prefix",
    "ghp_ github_pat_ glpat- xoxb- sk- sk-ant-api03- sk_live_ hf_ npm_ pypi- AIza ya29. hvs. dop_v1_ GOCSPX-".split(),
)
def test_a_token_is_known_by_its_shape(prefix):
    assert redact(f"use {prefix}{SECRET}{SECRET}, then stop") == f"use {REDACTED}, then stop"


@pytest.mark.parametrize(
    "value",
    [
        {"password": {"old": SECRET}},
        {"headers": {"Authorization": f"Bearer {SECRET}"}, "note": f"sent {SECRET}"},
        {"element": "Password field", "text": SECRET},
        {"kind": "Secret", "data": {"a": SECRET}},
        {"argv": ["sshpass", "-p", SECRET, "ssh"]},
        {"key": SECRET},
        {"token": SECRET, "owners": {SECRET: "a"}},
        {"type": "object", "properties": {"token": {"type": "string", "default": SECRET}}},
        {"description": f"Call it with api_key={SECRET}."},
        [f"TOKEN={SECRET}{n:03}" for n in range(300)] + [f"sent {SECRET}{n:03}" for n in range(300)],
    ],
)
def test_secrets_are_found_in_structures(value):
    assert SECRET not in json.dumps(redact(value))


@pytest.mark.parametrize(
    "value",
    [
        {"bucket": "b", "key": "reports/2024.csv", "issue_key": "OPS-12", "max_tokens": 1000, "token": "ETH"},
        {"tool": "delete_secret", "arguments": {"name": "prod/db", "secret_id": "prod/db"}},
        {"secret": {"name": "db"}, "password": "$DB_PASSWORD", "auth": True, "token": None},
        {
            "type": "object",
            "properties": {"credentials": {"type": "string", "title": "Login"}},
            "required": ["token", "a"],
        },
    ],
)
def test_structures_keep_what_a_call_acts_on(value):
    assert redact(value) == value


def test_payment_data_and_generated_values_go_from_structures_and_identifiers_stay():
    kept = {"file_id": SECRET, "messageIds": [SECRET], "payment_method": "credit_card_4421486", "amount": 120}
    gone = {"card_number": "1234", "cvv": 123, "iban": "xx00", "with": 4111111111111111, "value": SECRET}
    assert redact(kept | gone) == kept | dict.fromkeys(gone, REDACTED)


@pytest.mark.parametrize("name", ["token={0}", "{0}", "sk-ant-{0}"])
def test_a_name_that_holds_a_secret_is_hidden_and_still_found(name, run, home, logged):
    guard, names = Guard(approver=lambda request: False), [name.format(SECRET + end) for end in "12"]
    steps = [bash("git push --force", agent=name, conversation=name, call_id=name) for name in names]
    reasons = [guard.decide(step).reason for step in (steps[0], steps[1], steps[0])]
    assert ["already refused" in reason for reason in reasons] == [False, False, True]
    assert SECRET not in stored(home)
    assert len({row["conversation"] for row in logged()}) == 2
    assert [len(logged(conversation=names[0])), len(logged(agent=names[1]))] == [2, 1]
    assert "Deleted 2 decisions" in run("forget", "--conversation", names[0]).stdout
    assert "Deleted 1 decision" in run("forget", "--conversation", logged()[0]["conversation"]).stdout


def test_a_conversation_keeps_its_memory_when_its_name_becomes_secret(policy):
    step = bash("git push --force", conversation="EMP-123456")
    Guard(approver=lambda request: False).decide(step)
    hiding = Redactor(patterns=[r"EMP-\d+"])
    assert History(Guard().log.database, "EMP-123456", redactor=hiding).has_any(Topic.REFUSED)


@pytest.mark.parametrize("unit", ["aB1", "aB1x ", "4111 ", "DE89 ", "config -a ", "Passwort ist ", "a/B1x"])
def test_the_search_for_payments_and_generated_values_is_linear(unit):
    assert "hunter2" not in redact(f"{unit * (200_000 // len(unit))}\n\nPASSWORD=hunter2\n")


def test_keys_that_are_secrets_stay_apart():
    assert list(redact({f"ghp_{SECRET}a": 1, f"ghp_{SECRET}b": 2}).values()) == [1, 2]


def test_a_stock_password_is_not_hunted_and_no_key_of_a_row_is_lost():
    assert redact("PGPASSWORD=postgres dropdb postgres") == f"PGPASSWORD={REDACTED} dropdb postgres"
    assert redact({"reason": "PASSWORD=reason"}) == {"reason": f"PASSWORD={REDACTED}"}


def test_a_secret_with_spaces_is_not_quoted_in_part(ruled, home):
    verdict = ruled({"ask": {"tool": "bash"}}).decide(bash("PASSWORD='correct horse battery'"))
    assert "battery" not in verdict.reason + stored(home)


@pytest.mark.parametrize("value", ["a", 7, 1.5, True, None, ["a", 1], {"street": {"number": 1}}])
def test_a_users_field_is_removed_whatever_its_type(value):
    own = Redactor(["home_address"])
    assert own({"a": [{"homeAddress": value, "b": 1}]}) == {"a": [{"homeAddress": REDACTED, "b": 1}]}
    as_text = own(json.dumps({"home_address": value, "b": 1}))
    assert as_text.replace(f'"{REDACTED}"', REDACTED) == f'{{"home_address": {REDACTED}, "b": 1}}'


@pytest.mark.parametrize(
    "marked",
    cases("""
TAX_ID=«12» file --tax-id «34» --taxId=«56» --tax-identity kept
curl -H 'X-Tax-Id: «12 34»' 'https://example.com/?tax_id=«ab»&b=1'
<taxId>«12»</taxId> syntax_id=kept
tax_id:⏎  «- 12⏎  - 34»⏎name: kept
Straße=«Hauptweg» ПАРОЛЬ: «да»
"""),
)
def test_a_users_field_is_removed_inside_text(marked):
    own = Redactor(["tax_id", "straße", "пароль"])
    assert own(marked.replace("«", "").replace("»", "")) == re.sub("«[^»]*»", REDACTED, marked)


def test_a_policys_fields_and_patterns_reach_the_log(policy, home, logged):
    guard = Guard(policy(r"log: {redact: {fields: [salary], patterns: ['EMP-(\d+)', '\d{16}']}}"))
    guard.decide(call("pay", {"salary": 7654321, "who": "EMP-90210", "card": 4111111111111111, "memo": "of 7654321"}))
    assert logged()[0]["arguments"] == {"salary": REDACTED, "who": REDACTED, "card": REDACTED, "memo": f"of {REDACTED}"}
    assert not re.search("7654321|EMP-90210|4111111111111111", stored(home))


@pytest.mark.parametrize(
    ("setting", "entry", "cause"),
    [
        ("patterns", "(a", r"missing \)"),
        ("patterns", "(?<=a)b", "look-around"),
        ("patterns", "a*", "empty text"),
        ("fields", "*", "a letter"),
    ],
)
def test_a_bad_pattern_or_field_is_named_by_its_line(policy, capfd, setting, entry, cause):
    with pytest.raises(PolicyError, match=rf"policy.yaml:5: log.redact.{setting}\[1\]: .*{cause}"):
        Guard(policy(f"log:\n  redact:\n    {setting}:\n      - fine\n      - '{entry}'"))
    assert capfd.readouterr().err == ""
