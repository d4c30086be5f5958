//! How it behaves on a terminal, in a pipe and in a script.

use std::{
    io::{self, Read},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};

use crate::{lone_broker, program::Running};

#[test]
fn a_body_sends_no_control_code_to_a_terminal() -> Result<()> {
    let (_broker, nsqctl) = lone_broker()?;
    let hostile = "\x1b]52;c;x\x07\x1b[2J\u{9b}1m\x08\x7f\u{202e}";
    for body in [hostile.as_bytes().to_vec(), [hostile.as_bytes(), b"\x9b"].concat()] {
        nsqctl.feed("pub orders --whole -H note=\u{9b}2J", body)?.with_code(0)?;
    }
    let readers = [
        "peek orders",
        "peek orders --raw",
        "peek orders -o json",
        "peek orders -o yaml",
        "dead-letters list orders",
        "tail orders --since start --count 2",
        "tail orders -c billing --count 2",
    ];
    for reader in readers {
        let outcome = nsqctl.on_terminal(reader, "")?;
        outcome.with_code(0)?;
        let shown = String::from_utf8(outcome.stdout)?.replace("\r\n", " ");
        ensure!(shown.contains("[2J"), "{reader}: {shown:?}");
        ensure!(shown.bytes().all(|byte| (b' '..=b'~').contains(&byte)), "{reader}: {shown:?}");
    }
    assert_eq!(nsqctl.messages("peek orders")?[0]["body"], hostile);
    Ok(())
}

#[test]
fn a_person_is_asked_and_only_yes_destroys() -> Result<()> {
    let (_broker, nsqctl) = lone_broker()?;
    nsqctl.ok("pub orders a")?;
    for answer in ["\n", "n\n", "yep\n"] {
        let shown = nsqctl.on_terminal("channel empty orders billing", answer)?.with_code(1)?;
        ensure!(shown.contains("Drop 1 unfinished message from channel orders/billing? [y/N]"));
    }
    nsqctl.feed("channel empty orders billing", "y\n")?.failed(2, "add --yes")?;
    assert_eq!(nsqctl.json("channel describe orders billing")?["depth"], 1);
    nsqctl.on_terminal("channel empty orders billing", "y\n")?.with_code(0)?;
    assert_eq!(nsqctl.json("channel describe orders billing")?["depth"], 0);
    Ok(())
}

#[test]
fn a_closed_pipe_ends_it_quietly_and_finishes_no_message() -> Result<()> {
    let (_broker, nsqctl) = lone_broker()?;
    nsqctl.ok("pub orders a b")?;
    let into_closed_pipe = |line| -> Result<_> {
        let (_, writer) = io::pipe()?;
        let mut running =
            Running(nsqctl.command(line).stdout(writer).stderr(Stdio::piped()).spawn()?);
        let (code, mut stderr) = (running.wait()?.code(), String::new());
        running.0.stderr.take().context("no pipe")?.read_to_string(&mut stderr)?;
        Ok((code, stderr))
    };
    for line in [
        "status",
        "peek orders --all",
        "tail orders --since start",
        "tail orders -c billing --yes",
        "completions zsh",
    ] {
        assert_eq!(into_closed_pipe(line)?, (Some(0), String::new()), "{line}");
    }
    assert_eq!(into_closed_pipe("backup orders -")?.0, Some(1));
    nsqctl.await_lines("tail orders -c billing --count 2", &["a", "b"])
}

#[test]
fn a_wrong_address_or_name_is_answered_with_what_to_do() -> Result<()> {
    let (mut broker, nsqctl) = lone_broker()?;
    nsqctl.fails(&format!("topic list --url {}", broker.tcp_address()), 3, "--url")?;
    nsqctl.fails(
        &format!("peek orders --url {}", broker.lookup().address()),
        1,
        "HTTP port (4151)",
    )?;
    nsqctl.fails(
        &format!("pub orders a --tcp-address {}", broker.http().address()),
        3,
        "--tcp-address",
    )?;
    nsqctl.fails("status --url nsq://host", 2, "HOST:4151")?;
    nsqctl.fails("topic create a/b", 2, "use 1 to 64 characters")?;

    broker.freeze()?;
    nsqctl.fails("status --request-timeout 200ms", 3, "none within 200ms")?;
    broker.kill()?;
    nsqctl.fails("status", 3, "is a broker running there?")
}

#[test]
fn bash_completes_commands_and_flags() -> Result<()> {
    let (_broker, nsqctl) = lone_broker()?;
    let script = nsqctl.ok("completions bash")?;
    let complete = |words: &str| -> Result<String> {
        let ask = format!(
            r#"{script}
            COMP_WORDS=({words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
            _nsqctl nsqctl "${{COMP_WORDS[-1]}}" "${{COMP_WORDS[-2]}}"; echo "${{COMPREPLY[@]}}""#
        );
        std::fs::write(nsqctl.path("ask"), ask)?;
        Ok(String::from_utf8(Command::new("bash").arg(nsqctl.path("ask")).output()?.stdout)?)
    };
    assert_eq!(complete("nsqctl reb")?, "rebalance\n");
    assert_eq!(complete("nsqctl broker drain --dr")?, "--dry-run\n");
    assert_eq!(complete("nsqctl dead-letters red")?, "redrive\n");
    Ok(())
}
