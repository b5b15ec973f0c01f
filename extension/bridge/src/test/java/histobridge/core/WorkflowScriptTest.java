package histobridge.core;

import static org.junit.jupiter.api.Assertions.assertEquals;

import com.google.gson.JsonObject;
import java.util.List;
import org.junit.jupiter.api.Test;

class WorkflowScriptTest {
    @Test
    void quotesStringsButNotNumbers() {
        var settings = new JsonObject();
        settings.addProperty("margin_um", 0.5);
        settings.addProperty("tissue_model", "C:\\it's $x\n");
        assertEquals(List.of(".set('margin_um', 0.5)", ".set('tissue_model', 'C:\\\\it\\'s $x\\n')"),
            WorkflowScript.formatSettings(settings).toList());
    }
}
